-- fixed, sliding and calendar for batch.lua. Their state is the prefix that names a window
-- in a stored value ('' for none), the window's count, and for sliding the previous window's.
--#include choose_period
local maxInteger, match = 2 ^ 53 - 1, string.match

-- lives has the life of a key in each window that is counted in, by its prefix.
local lives = {}

-- The capacity is no part of a step, so that callers with counts of their own can share one.
-- A refund's cost is negative. The last three numbers are the period, or as for choosePeriod.
local function windowStep(letter, times, force, strict, carry, cost, period, edge, after)
  local slides, isCalendar = letter == 's', letter == 'c'
  local start, finish
  if isCalendar then
    start, finish = choosePeriod(nowMs, period, edge, after)
    if not start then
      return nil, clocksApart
    end
    period = finish - start
  else
    start = nowMs - nowMs % period
    finish = start + period
  end
  local own, lastsOn = format('%s:%d:%d:', letter, period, isCalendar and finish or start / period), slides and period or 0
  local pattern = '^(' .. letter .. (slides and ':%d+:%d+:)(%d+):(%d+)$' or ':%d+:%d+:)(%d+)$')
  lives[own] = lives[own] or format('%d', finish + lastsOn - nowMs)

  local function parse(text)
    if not text then
      return '', 0, 0
    end
    local prefix, current, previous = match(text, pattern)
    if prefix then
      return prefix, current + 0.0, previous and previous ~= '0' and previous + 0.0 or 0
    end
  end

  local function apply(prefix, current, previous, capacity)
    local overlap, changed, denied = finish - nowMs, false, false
    if prefix == '' then
      prefix = own
    elseif prefix ~= own then
      local oldPeriod, number = match(prefix, '(%d+):(%d+)')
      oldPeriod = oldPeriod + 0.0
      local oldFinish, samePeriod = isCalendar and number + 0.0 or (number + 1.0) * oldPeriod, oldPeriod == period
      if oldFinish - oldPeriod >= finish and (samePeriod or isCalendar) then
        -- A call from before the stored window counts at its start.
        overlap, lives[prefix] = period, format('%d', math.min(oldFinish, maxInteger) + lastsOn - nowMs)
      elseif samePeriod and oldFinish == finish then
        prefix = own -- it was written with leading zeros
      elseif carry and oldFinish > nowMs then
        -- What is over a sliding capacity goes in the previous window: see sliding.lua.
        local total = math.min(current + previous, maxInteger)
        current = slides and math.min(total, capacity) or total
        prefix, previous, changed = own, total - current, true
      else
        prefix, current, previous = own, 0, slides and samePeriod and oldFinish == start and current or 0
      end
    end

    if cost >= 0 then
      for _ = 1, times do
        -- The products are exact wherever there is any room.
        denied = previous * overlap >= (capacity - current - cost + 1) * period
        if cost == 0 or denied and not force and not strict then
          break
        end
        current, changed = denied and math.min(current + cost, maxInteger) or current + cost, true
      end
    elseif prefix == own and current + previous > 0 then
      -- A refund from an earlier window would be for a charge that this one never counted.
      current = current + cost * times
      current, previous, changed = math.max(0, current), math.max(0, previous + math.min(0, current)), true
    end
    return denied, changed, prefix, current, previous
  end

  local function encode(prefix, current, previous)
    return prefix .. format(not slides and '%d' or previous == 0 and '%d:0' or '%d:%d', current, previous), lives[prefix]
  end
  return parse, apply, encode
end
