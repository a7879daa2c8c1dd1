-- batch.lua for one call of one fixed, sliding or calendar limit, with the same arguments
-- and reply. It spares Redis the setting up, and for EVAL the hashing of a long text.

local callerTime, key, command, format = ARGV[1], KEYS[1], redis.pcall, string.format
--#include clock
--#include window_step
local position = 26 -- after a byte and three doubles
local capacity, times, cost, period, edge, after, letter, _, _, force, strict, carry = struct.unpack('<ddddddc1BBBBB', ARGV[2], position)
local parse, apply, encode = windowStep(letter, times, force == 1, strict == 1, carry == 1, cost, period, edge, after)
if not parse then
  return { err = apply }
end

local reply, line = command('GET', key), '-'
if not (reply and reply.err) then
  local prefix, current, previous = parse(reply)
  if prefix then
    local changed
    _, changed, prefix, current, previous = apply(prefix, current, previous, capacity)
    line = reply or '0'
    if changed then
      local text, life = encode(prefix, current, previous)
      reply = command('PSETEX', key, life, text)
    end
  end
end
if reply and reply.err then
  line = line .. ' ' .. string.gsub(reply.err, '\n', ' ')
end
return format('%s\n%s %d %d', line, clock, nowMs, nowNs)
