-- Code generated from internal/store/redis/script/src by go generate. DO NOT EDIT.

-- CL.THROTTLE as a script, with redis-cell's replies and stored value.
--
--   redis-cli --eval throttle.lua user123 , 15 30 60
--
-- KEYS:  key
-- ARGV:  max_burst count period [quantity]
-- Reply: limited, limit, remaining, retry_after, reset_after (both in seconds)

local callerTime
-- A Lua number is exact only to 2^53, so a 63-bit integer is kept as a pair:
-- millions, and a remainder from 0 to 999999. For a span of nanoseconds, that
-- is milliseconds and nanoseconds.
local function split(number)
  local low = math.fmod(number, 1e6)
  return (number - low) / 1e6, low
end

local function add(high, low, otherHigh, otherLow)
  local sum = (low + otherLow) % 1e6
  return high + otherHigh + (low + otherLow - sum) / 1e6, sum
end

-- A product is exact up to 9e21. Past that it is still larger than any debt.
local function multiply(high, low, otherHigh, otherLow)
  return add(high * otherHigh * 1e6 + high * otherLow + low * otherHigh, low * otherLow, 0, 0)
end

local function exceeds(high, low, otherHigh, otherLow)
  return high > otherHigh or high == otherHigh and low > otherLow
end

-- divide returns the whole quotient, up to 2^53, as a number. It starts from
-- an estimate that rounding cannot have made too large.
local function divide(high, low, byHigh, byLow)
  local quotient = math.floor((high * 1e6 + low) / (byHigh * 1e6 + byLow) * (1 - 2 ^ -50))
  local usedHigh, usedLow = multiply(byHigh, byLow, split(quotient))
  while true do
    usedHigh, usedLow = add(usedHigh, usedLow, byHigh, byLow)
    if exceeds(usedHigh, usedLow, high, low) then
      return quotient
    end
    quotient = quotient + 1
  end
end

-- parseArrival splits a stored arrival time into milliseconds and nanoseconds.
-- It returns nothing unless text is an integer from 0 to 2^63-1.
local function parseArrival(text)
  if string.find(text, '^%+?%d+$') then
    local ns = string.sub(text, -6) + 0
    -- As a number, the text is off by far less than half a millisecond.
    local ms = (text - ns) / 1e6 + 0.5
    ms = ms - ms % 1
    if ms < 9223372036854 or ms == 9223372036854 and ns < 775808 then
      return ms, ns
    end
  end
end

local function refuse(reason)
  return { err = 'Cell error: Store error: ' .. reason }
end

-- parseInteger returns a signed 64-bit integer as the nearest number, and its
-- exact magnitude as a pair. It returns nothing for other text.
local function parseInteger(text)
  local sign, digits = string.match(text, '^([+-]?)(%d+)$')
  if not digits then
    return
  end
  local number = digits + 0
  local high, low = split(number)
  if number >= 2 ^ 53 then
    high, low = string.sub(digits, 1, -7) + 0, string.sub(digits, -6) + 0
    if exceeds(high, low, 9223372036854, sign == '-' and 775808 or 775807) then
      return
    end
  end
  return sign == '-' and -number or number, high, low
end

-- checkLimit returns why the arguments make no limit, if they do not.
local function checkLimit(maxBurst, count, period)
  if count == 0 or period == 0 then
    return 'Zero rates are not supported'
  elseif count < 0 or period < 0 then
    return 'count and period must be positive'
  elseif maxBurst < -1 then
    return 'max_burst must be -1 or more'
  elseif maxBurst >= 2 ^ 53 or count >= 2 ^ 53 then
    return 'max_burst and count must be below 2^53'
  elseif period > 6307200000 then
    return 'period must be at most 200 years'
  end
end

-- seconds rounds up, but only for a whole millisecond or more.
local function seconds(ms)
  return math.ceil(ms / 1000)
end

-- decide charges quantity, whose magnitude is the last two arguments, to key.
local function decide(key, limit, intervalMs, intervalNs, quantity, quantityHigh, quantityLow)
  local toleranceMs, toleranceNs = multiply(intervalMs, intervalNs, split(limit))
  if exceeds(toleranceMs, toleranceNs, 6307200000000, 0) then
    return refuse('(max_burst + 1) * period / count must be at most 200 years')
  end

-- The time is nowMs whole milliseconds and nowNs nanoseconds after 1970: a Lua
-- number cannot hold Unix nanoseconds. It is Redis's TIME, and clock is 'R'.
-- Where TIME is forbidden, the caller's Unix microseconds in callerTime stand
-- in, and clock is 'C'. With neither, nowMs is nil and time.err says why.
local time, clock, nowMs, nowNs = redis.pcall('TIME'), 'R'
local micros = time[1] and time[1] * 1e6 + time[2]
if not micros then
  micros, clock = tonumber(callerTime), 'C'
end
if micros then
  nowNs = micros % 1000
  nowMs, nowNs = (micros - nowNs) / 1000, nowNs * 1000
end
  if not nowMs then
    return time
  end

  local stored, debtMs, debtNs = redis.pcall('GET', key), 0, 0
  if type(stored) == 'table' then
    return stored
  elseif stored then
    local ms, ns = parseArrival(stored)
    if not ms then
      return refuse("the key's value is not an arrival time (an integer from 0 to 2^63-1): use another key, or delete this one")
    elseif exceeds(ms, ns, nowMs, nowNs) then
      debtMs, debtNs = add(ms, ns, -nowMs, -nowNs)
    end
  end

  local costMs, costNs = multiply(intervalMs, intervalNs, quantityHigh, quantityLow)
  local sign = quantity < 0 and -1 or 1
  local wantedMs, wantedNs = add(debtMs, debtNs, sign * costMs, sign * costNs)
  if wantedMs < 0 then
    wantedMs, wantedNs = 0, 0
  end

  local limited, retryAfter = 0, -1
  if exceeds(wantedMs, wantedNs, toleranceMs, toleranceNs) then
    limited = 1
    if quantity < 0 or not exceeds(costMs, costNs, toleranceMs, toleranceNs) then
      retryAfter = seconds(add(wantedMs, wantedNs, -toleranceMs, -toleranceNs))
    end
  elseif quantity ~= 0 then
    debtMs, debtNs = wantedMs, wantedNs
    local written
    if debtMs + debtNs > 0 then
      local ms, ns = add(nowMs, nowNs, debtMs, debtNs)
      local life = ms - nowMs + math.min(ns, 1)
      written = redis.pcall('PSETEX', key, string.format('%d', life), string.format('%d%06d', ms, ns))
    elseif stored then
      written = redis.pcall('DEL', key)
    end
    if type(written) == 'table' and written.err then
      return written
    end
  end

  local roomMs, roomNs = add(toleranceMs, toleranceNs, -debtMs, -debtNs)
  local remaining = roomMs < 0 and 0 or divide(roomMs, roomNs, intervalMs, intervalNs)
  return { limited, limit, remaining, retryAfter, seconds(debtMs) }
end

local function throttle(keys, args)
  if #keys ~= 1 or #args < 3 or #args > 4 then
    return refuse('Usage: cl.throttle <key> <max_burst> <count per period> <period> [<quantity>]')
  end
  local numbers, high, low = { 0, 0, 0, 1 }, 0, 1
  for i, text in ipairs(args) do
    local number, millions, rest = parseInteger(text)
    if not number then
      return refuse("Couldn't parse as integer: " .. string.gsub(string.sub(text, 1, 128), '[%z\r\n]', ' '))
    elseif i == 4 then
      high, low = millions, rest
    end
    numbers[i] = number
  end
  local maxBurst, count, period, quantity = unpack(numbers)
  local problem = checkLimit(maxBurst, count, period)
  if problem then
    return refuse(problem)
  end

  local leftMs = math.fmod(period * 1000, count)
  local intervalMs, intervalNs = (period * 1000 - leftMs) / count, divide(leftMs, 0, split(count))
  if intervalMs + intervalNs == 0 then
    return refuse('Zero rates are not supported')
  end
  return decide(keys[1], maxBurst + 1, intervalMs, intervalNs, quantity, high, low)
end
return throttle(KEYS, ARGV)
