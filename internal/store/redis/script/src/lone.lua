-- Charges one plain GCRA call, at the least cost to Redis. It is short, because
-- it also serves EVAL, where Redis hashes the whole text each time.
--
-- KEYS:  key
-- ARGV:  five doubles: the caller's time (see clock.lua), and then a step's add
--        and ceiling, as in gcra_step.lua
-- Reply: the key's debt before the call in nanoseconds, from which the caller
--        works out the verdict. It is a number, or else text after the clock's
--        name. Or "-" for a value that is no arrival time, or Redis's error.

local callerTime, addMs, addNs, ceilingMs, ceilingNs = struct.unpack('<ddddd', ARGV[1])
local command, format, key = redis.pcall, string.format, KEYS[1]
--#include clock

local stored, debtMs, debtNs = command('GET', key), 0, 0
if stored then
  if stored.err then
    return stored
  end
--#include arrival
  local ms, ns = parseArrival(stored)
  if not ms then
    return '-'
  elseif (ms - nowMs) * 1e6 + ns > nowNs then
    debtMs, debtNs = ms - nowMs, ns - nowNs
  end
end

local debt, ms, ns = debtMs * 1e6 + debtNs, debtMs + addMs, debtNs + addNs
if addMs + addNs ~= 0 and (ms - ceilingMs) * 1e6 + ns <= ceilingNs then
  local written = false
  if ms * 1e6 + ns > 0 then
    local rest = (nowNs + ns) % 1e6
    ms = ms + (nowNs + ns - rest) / 1e6
    written = command('PSETEX', key, format('%d', rest > 0 and ms + 1 or ms), format('%d%06d', nowMs + ms, rest))
  elseif debt > 0 then
    written = command('DEL', key)
    written = type(written) == 'table' and written
  end
  if written and written.err then
    return written
  end
end

if debt < 2 ^ 52 and clock == 'R' then
  return debt
end
return format('%s%d%06d', clock, debtNs < 0 and debtMs - 1 or debtMs, debtNs % 1e6)
