-- Charges many calls of one fixed or sliding limit each, as batch.lua does for
-- GCRA: it updates each key once, and returns only what the key held.
--
-- KEYS:  distinct keys, or none: see read_keys.lua
-- ARGV:  the caller's time (see clock.lua), and the steps. A step is six doubles:
--          last      how many keys in a row end with this step, or 0 if the
--                    current key has another
--          times     how often to try it
--          cost, capacity, period
--          kind      0 for fixed, 1 for sliding, and 2 for fixed with FORCE or STRICT;
--                    plus 4 to carry a count over, as in request.lua
-- Reply: a line for each key, and then "clock nowMs nowNs". A key's line is its
--        value before the call (0 for none), followed by the error if the write
--        failed; or "-" and the error, if any, for an unusable key.
--
-- Nothing is raised after the first write, so a failed call has charged nothing.

local callerTime, steps = ARGV[1], ARGV[2]
local command, format, match, floor = redis.pcall, string.format, string.match, math.floor
--#include clock
--#include read_keys
local position, last, times, cost, capacity, period, kind = 1, 0
local slides, forced
local maxInteger = 9007199254740991
-- These are the same for all keys of a step, and formatting is dear.
local pattern, periodText, thisWindow, windowText, thisLife

local function lifeIn(window)
  return format('%d', (window + 1 + slides) * period - nowMs)
end

local function nextStep()
  last, times, cost, capacity, period, kind, position = struct.unpack('<dddddd', steps, position)
  slides, forced = kind % 2, kind % 4 == 2
  pattern = slides == 1 and '^s:(%d+):(%d+):(%d+):(%d+)$' or '^f:(%d+):(%d+):(%d+)$'
  thisWindow = floor(nowMs / period)
  periodText, windowText, thisLife = format('%d', period), format('%d', thisWindow), lifeIn(thisWindow)
end

-- advance applies the step to a key's value. It returns the next value and its
-- life, false if it stays as it is, or nil for another algorithm's value.
local function advance(value)
  local window, text, current, previous = thisWindow, windowText, 0, '0'
  local carried = false
  if value then
    local oldPeriod, oldText, oldCurrent, oldPrevious = match(value, pattern)
    if not oldPeriod then
      return nil
    elseif oldPeriod == periodText or oldPeriod + 0 == period then
      local oldWindow = oldText == text and window or oldText + 0
      if oldWindow >= window then
        -- A call from before the stored window counts in it.
        window, text, current, previous = oldWindow, oldText, oldCurrent + 0.0, oldPrevious
      elseif oldWindow + 1 == window then
        previous = oldCurrent
      end
    elseif kind >= 4 and (oldText + 1.0) * oldPeriod > nowMs then
      current, carried = oldCurrent + 0.0, true
      if slides == 1 then
        local total = math.min(current + oldPrevious, maxInteger)
        current, previous = math.min(total, capacity), format('%d', math.max(0, total - capacity))
      end
    end
  end

  local room = capacity - current
  if slides == 1 and previous ~= '0' then
    -- The product is exact wherever it leaves any room.
    local weighed = previous * (window > thisWindow and period or (window + 1) * period - nowMs)
    room = room - (weighed - weighed % period) / period
  end
  if forced then
    current = math.min(current + times * cost, maxInteger)
  elseif room >= cost then
    current = current + (times * cost <= room and times * cost or room - room % cost)
  elseif not carried then
    return false
  end
  local life = window == thisWindow and thisLife or lifeIn(window)
  if slides == 1 then
    return format('s:%s:%s:%d:%s', periodText, text, current, previous), life
  end
  return format('f:%s:%s:%d', periodText, text, current), life
end

--#include advance_keys
