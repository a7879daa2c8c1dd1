-- fixed keeps "f:period:window:used". Window n starts n periods after 1970.
local function fixed(key, count, period)
  local stored, window, used = checked(redis.pcall('GET', key), 'fixed'), floor(now / period), 0
  local carried = false
  if stored then
    local oldPeriod, oldWindow, oldUsed = match(stored, '^f:(%d+):(%d+):(%d+)$')
    if not oldPeriod then
      foreign('fixed')
    elseif oldPeriod + 0 == period and oldWindow + 0 >= window then
      -- A call from before the stored window counts in it.
      window, used = oldWindow + 0, oldUsed + 0
    elseif carry and (oldWindow + 1.0) * oldPeriod > now then
      used, carried = oldUsed + 0, true
    end
  end
  return tally(key, count, window * period, (window + 1) * period, used, carried, 'f:%d:%d:%d', period, window)
end
