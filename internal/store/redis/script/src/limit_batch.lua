-- Decides many calls of CL.LIMIT and CL.CHECK, in order.
--
-- KEYS:  each call's keys in turn
-- ARGV:  the caller's time (see clock.lua), then an argument for each call:
--          doubles for maxWait and at (-1: none), bytes for peek and strict, and
--          for each key doubles for cost (negative: a refund), capacity and three
--          settings, and bytes for the algorithm's position, shadow, quota, force and carry.
--          The settings are period and interval (ms, ns), or as for choosePeriod.
-- Reply: the clock's name, then a line for each call: "denied remaining wait reset "
--        for each of its limits, or "-" and an error ("-" alone: not an arrival time).
--        denied is 2 for a denial that moves a count: see carry in request.lua.

local callerTime = ARGV[1]
--#include clock
--#include decide
local keysUsed, limitSize = 0, 45

local function serve(argument)
  local line, firstKey, at, peek, position = '', keysUsed + 1
  maxWait, at, peek, strict, position = struct.unpack('<ddBB', argument)
  strict = strict == 1
  keysUsed = keysUsed + (#argument - position + 1) / limitSize
  setTime(at)
  begin()
  local hasQuota, quotaPasses = false, false
  for index = firstKey, keysUsed do
    local capacity, first, second, third, algorithm, shadow, quota
    cost, capacity, first, second, third, algorithm, shadow, quota, force, carry, position = struct.unpack('<dddddBBBBB', argument, position)
    refund, force = 0, force == 1
    if cost < 0 then
      cost, refund = 0, -cost
    end
    -- A refund that is dated in the past would move a count to a period that has ended.
    carry = carry == 1 and not (replay and refund > 0)
    local denied, remaining, wait, reset, moves = consider(algorithms[algorithm], shadow + quota > 0, KEYS[index], capacity, first, second, third)
    if quota == 1 then
      hasQuota, quotaPasses = true, quotaPasses or shadow == 1 or not denied
    end
    line = line .. format(moves and '2 %d %d %d ' or denied and '1 %d %d %d ' or '0 %d %d %d ', remaining, wait, reset)
  end
  -- Quotas deny only all together.
  limited = limited or hasQuota and not quotaPasses
  if peek == 0 then
    charge()
  end
  return line
end

--#include lines
