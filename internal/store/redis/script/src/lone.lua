-- Charges one plain GCRA call, at the least cost to Redis. It is short, because
-- it also serves EVAL, where Redis hashes the whole text each time. It takes no
-- refund, and only a limit that allows less than 2^52 nanoseconds of debt.
--
-- KEYS:  key
-- ARGV:  three doubles: the caller's time (see clock.lua), and then in nanoseconds
--        what the call adds to the debt, and the most debt at which it does so
-- Reply: the key's debt before the call in nanoseconds, from which the caller
--        works out the verdict. It is a number, or else text after the clock's
--        name. Or "-" for a value that is no arrival time, or Redis's error.

local callerTime, add, room = struct.unpack('<ddd', ARGV[1])
local command, format, key = redis.pcall, string.format, KEYS[1]
--#include clock

local stored, debt = command('GET', key), 0
if stored then
  if stored.err then
    return stored
  end
--#include arrival
  local ms, ns = parseArrival(stored)
  if not ms then
    return '-'
  end
  ms, ns = ms - nowMs, ns - nowNs
  debt = ms * 1e6 + ns
  if debt < 0 then
    debt = 0
  elseif debt >= 2 ^ 52 then
    return format('%s%d%06d', clock, ns < 0 and ms - 1 or ms, ns % 1e6)
  end
end

if debt <= room then
  local ns = nowNs + debt + add
  local rest = ns % 1e6
  local ms = (ns - rest) / 1e6
  -- The key lives until the end of the millisecond in which its debt ends.
  local written = command('PSETEX', key, format('%d', rest > 0 and ms + 1 or ms), format('%d%06d', nowMs + ms, rest))
  if written.err then
    return written
  end
end
return clock == 'R' and debt or format('C%d', debt)
