-- batch.lua for the usual round of throttles, with the same arguments and reply: each
-- call has one gcra limit, and a key of its own. It spares Redis most of the setting up.
--
-- Keys that are not declared cannot share an MGET, so one command reads each and, if it is
-- absent, charges it. That is only for a server which has been seen to let scripts cross slots.

local callerTime, calls, declared = ARGV[1], ARGV[2], KEYS[1]
local command, format, tonumber, type = redis.pcall, string.format, tonumber, type
--#include clock
--#include gcra_step

local keys, skipped = declared and KEYS or ARGV, declared and 0 or 2
local lines = declared and command('MGET', unpack(KEYS))
if not lines or lines.err then
  lines = {}
end

-- charge is the long way. It is given the reply to a read, and returns the key's line.
local function charge(key, reply, apply)
  local line, ms, ns = '-'
  if not (reply and reply.err) then
    ms, ns = parseDebt(reply)
  end
  if ms then
    local _, changed, newMs, newNs = apply(ms, ns)
    line = reply or '0'
    if changed then
      local text, life = encodeDebt(newMs, newNs)
      reply = text and command('PSETEX', key, life, text) or command('DEL', key)
    end
  end
  return type(reply) == 'table' and reply.err and line .. ' ' .. string.gsub(reply.err, '\n', ' ') or line
end

local steps, position, keysUsed = {}, 2, 0
while position < #calls do
  local count, _, packed
  count, _, _, _, packed, position = struct.unpack('<ddddc47', calls, position)
  local step = steps[packed]
  if not step then
    local times, addMs, addNs, ceilingMs, ceilingNs, _, _, _, force, strict = struct.unpack('<dddddc1BBBB', packed)
    local _, apply, _, extend = gcraStep(_, times, force == 1, strict == 1, _, addMs, addNs, ceilingMs, ceilingNs)
    local _, _, ms, ns = apply(0, 0)
    step = { apply, extend, encodeDebt(ms, ns) }
    steps[packed] = step
  end

  -- text and life are what the step makes of an absent key, if anything.
  local apply, extend, text, life = step[1], step[2], step[3], step[4]
  local setsAndReads = text and not declared
  for index = keysUsed + 1, keysUsed + count do
    local key = keys[skipped + index]
    local created, stored
    if setsAndReads then
      stored = command('SET', key, text, 'PX', life, 'NX', 'GET')
      created = not stored
    else
      stored = lines[index]
      if not stored and text then
        -- NX, because MGET gives false for a key of another type too.
        created = command('SET', key, text, 'PX', life, 'NX')
        created = created and created.ok
      end
    end
    if created then
      lines[index] = '0'
    else
      -- Before Redis 7.0, NX with GET is an error.
      if not stored or setsAndReads and stored.err then
        stored = command('GET', key)
      end
      lines[index] = stored and extend and extend(key, stored) and stored or charge(key, stored, apply)
    end
  end
  keysUsed = keysUsed + count
end

lines[keysUsed + 1] = format('%s %d %d', clock, nowMs, nowNs)
return table.concat(lines, '\n')
