-- Charges many calls of one calendar limit each. KEYS, ARGV and the reply are as
-- in windows.lua, but that a step's last two numbers are:
--   edge      the time between two periods, of which Redis's clock picks one
--   lengths   the seconds of the one before it * 2^26, plus those of the one after,
--             plus 2^52 to carry a count over, as in request.lua

local callerTime, steps = ARGV[1], ARGV[2]
local command, format, match, floor = redis.pcall, string.format, string.match, math.floor
--#include clock
--#include choose_period

-- A step that fits neither period is found here, before anything is written.
local function periodOf(edge, lengths)
  return choosePeriod(nowMs, edge - floor(lengths / 2 ^ 26) % 2 ^ 26 * 1000, edge, edge + lengths % 2 ^ 26 * 1000)
end
for first = 33, #steps, 48 do
  local edge, lengths = struct.unpack('<dd', steps, first)
  if not periodOf(edge, lengths) then
    return { err = clocksApart }
  end
end

--#include read_keys
local position, last, times, cost, capacity, lengths = 1, 0
-- These are the same for all keys of a step, and formatting is dear.
local finish, thisPrefix, thisLife

local function nextStep()
  local edge, start
  last, times, cost, capacity, edge, lengths, position = struct.unpack('<dddddd', steps, position)
  start, finish = periodOf(edge, lengths)
  thisPrefix, thisLife = format('c:%d:%d:', finish - start, finish), format('%d', finish - nowMs)
end

-- advance applies the step to a key's value. It returns the next value and its
-- life, false if it stays as it is, or nil for another algorithm's value.
local function advance(value)
  local prefix, life, used, carried = thisPrefix, thisLife, 0, false
  if value then
    local oldPrefix, oldUsed = match(value, '^(c:%d+:%d+:)(%d+)$')
    if oldPrefix == prefix then
      used = oldUsed + 0.0
    elseif not oldPrefix then
      return nil
    else
      local oldLength, oldFinish = match(oldPrefix, '(%d+):(%d+)')
      if oldFinish + 0.0 - oldLength >= finish then
        -- A call from before the stored period counts in it.
        prefix, life, used = oldPrefix, format('%d', oldFinish - nowMs), oldUsed + 0.0
      elseif lengths >= 2 ^ 52 and oldFinish + 0.0 > nowMs then
        used, carried = oldUsed + 0.0, true
      end
    end
  end
  local room = capacity - used
  if room >= cost then
    used = used + (times * cost <= room and times * cost or room - room % cost)
  elseif not carried then
    return false
  end
  return format('%s%d', prefix, used), life
end

--#include advance_keys
