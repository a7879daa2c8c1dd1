--#include choose_period

-- calendar keeps "c:length:end:used".
local function calendar(key, count, before, edge, after)
  local start, finish = choosePeriod(now, before, edge, after)
  if not start then
    fail(clocksApart)
  end
  local stored, used, carried = checked(redis.pcall('GET', key), 'calendar'), 0, false
  if stored then
    local oldLength, oldFinish, oldUsed = match(stored, '^c:(%d+):(%d+):(%d+)$')
    oldFinish = (oldFinish or foreign('calendar')) + 0.0
    local oldStart = oldFinish - oldLength
    -- A call from before the stored period counts in it. A period that only
    -- overlaps the call's is from another schedule.
    if oldStart >= finish or oldStart == start and oldFinish == finish then
      start, finish, used = oldStart, oldFinish, oldUsed + 0.0
    elseif carry and oldFinish > now then
      used, carried = oldUsed + 0.0, true
    end
  end
  return tally(key, count, start, finish, used, carried, 'c:%d:%d:%d', finish - start, finish)
end
