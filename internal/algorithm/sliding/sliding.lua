-- scale divides number * part by whole, for a part of at most the whole, and
-- returns the remainder too. A product past 2^53 is built a bit at a time.
local function scale(number, part, whole)
  local product = (number + 0.0) * part -- Lua 5.4's integers would wrap
  if product <= maxInteger then
    return floor(product / whole), product % whole
  end
  local quotient, rest = 0, 0
  local function carry(amount)
    if rest >= whole - amount then
      quotient, rest = quotient + 1, rest - (whole - amount)
    else
      rest = rest + amount
    end
  end
  for power = 52, 0, -1 do
    quotient = quotient * 2
    carry(rest)
    if number >= 2 ^ power then
      number = number - 2 ^ power
      carry(part)
    end
  end
  return quotient, rest
end

-- longestOverlap is the last at which a window's count weighs no more than room, which is less than it.
local function longestOverlap(period, used, room)
  local overlap, rest = scale(period, room + 1, used)
  return rest == 0 and overlap - 1 or overlap
end

-- sliding keeps "s:period:window:current:previous", with windows as in fixed.
local function sliding(key, count, period)
  local stored, window, current, previous = checked(redis.pcall('GET', key), 'sliding'), floor(now / period), 0, 0
  local carried = false
  if stored then
    local oldPeriod, oldWindow, oldCurrent, oldPrevious = match(stored, '^s:(%d+):(%d+):(%d+):(%d+)$')
    if not oldPeriod then
      foreign('sliding')
    elseif oldPeriod + 0 == period and oldWindow + 0 >= window then
      -- A call from before the stored window counts at its start.
      window, current, previous = oldWindow + 0, oldCurrent + 0, oldPrevious + 0
    elseif oldPeriod + 0 == period and oldWindow + 1 == window then
      previous = oldCurrent + 0
    elseif carry and (oldWindow + 1.0) * oldPeriod > now then
      -- What is over the count goes in the previous window, where it is kept
      -- for the other limit, and weighs nothing once this window ends.
      local total = min(oldCurrent + oldPrevious, maxInteger)
      current, previous, carried = min(total, count), max(0, total - count), true
    end
  end
  local left = (window + 1) * period - now
  -- A refund from a window that has ended gives nothing back.
  local refunded = refund > 0 and left <= period and current + previous > 0
  if refunded then
    current, previous = max(0, current - refund), max(0, previous - max(0, refund - current))
  end
  local weighed = scale(previous, min(left, period), period)

  local denied, write = cost > count - current - weighed
  if counts(denied) then
    current = addCost(current)
  end
  if counts(denied) or refunded or carried then
    write = function()
      command('PSETEX', key, lifeText(left + period), format('s:%d:%d:%d:%d', period, window, current, previous))
    end
  end
  -- timeUntil is how long it takes for the estimate to fall to room.
  local function timeUntil(room)
    if current > room then
      return left + period - longestOverlap(period, current, room)
    end
    return weighed > room - current and left - longestOverlap(period, previous, room - current) or 0
  end
  return denied, count - current - weighed, denied and cost <= count and timeUntil(count - cost) or 0, timeUntil(0), write
end
