-- Code generated from internal/store/redis/script/src by go generate. DO NOT EDIT.

-- CL.LIMIT as a script, with the command's replies, errors and stored values.
--
--   redis-cli --eval limit.lua ip:1 user:7 , 100 1m AND 5000 1d USING sliding COST 2
--
-- KEYS:  a key for each limit
-- ARGV:  count period [BURST n] [USING algorithm] [TAKE n] [SINCE date] [AND count period ...]...
--        [COST n] [FORCE] [PEEK] [STRICT] [MAXWAIT duration] [AT unix-ms]
--        A script has no time zones, so a calendar is in UTC.
-- Reply: limited, limit, remaining, wait_ms, reset_ms, index

local callerTime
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

-- Reading and writing a limiter's key. A failure is raised as the text of its
-- error reply, which the caller catches with pcall.
local floor, min, max, format, match = math.floor, math.min, math.max, string.format, string.match
local maxInteger, maxSpan = 2 ^ 53 - 1, 6307200000000

-- The time of the call in hand, in milliseconds and nanoseconds, whether that is
-- the caller's own, and the least life of a key that it writes.
local now, nowFraction, replay, leastLife

local function fail(text)
  error(text, 0)
end

-- setTime takes AT, or -1 for the clock.
local function setTime(at)
  if at >= 0 then
    now, nowFraction, replay, leastLife = at, 0, true, 60000
  elseif nowMs then
    now, nowFraction, replay, leastLife = nowMs, nowNs, false, 1
  else
    fail(time.err)
  end
end

local function foreign(name)
  fail('WRONGTYPE the key holds something other than ' .. name .. ' state: use another key, or delete this one')
end

-- checked takes redis.pcall's reply. Given an algorithm's name, it words
-- WRONGTYPE as for any other value which that algorithm did not write.
local function checked(reply, name)
  if type(reply) == 'table' and reply.err then
    if name and match(reply.err, '^%-?WRONGTYPE') then
      foreign(name)
    end
    fail(reply.err)
  end
  return reply
end

local function command(...)
  return checked(redis.pcall(...))
end

local function lifeText(life)
  return format('%d', max(life, leastLife))
end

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

-- An algorithm takes a key, a count and a period in milliseconds, and answers
-- as if its limit were the call's only one: denied, remaining, wait and reset.
-- It writes nothing. If the call counts, it also returns a function that does.
--
-- Such a function starts with a command that Redis refuses when it is full,
-- because Redis stops checking once a script has written.
-- A refund that empties a key only deletes it.
--
-- refund is how much to give back, and cost is then 0.
-- carry keeps what a limit with other periods has counted, where the key would
-- otherwise start afresh. The count moves into this limit's period, even on a denial.
local cost, refund, force, strict, maxWait, carry

-- An algorithm with a bound on its count adds a function here, under itself. That
-- takes a count, and returns the error for one that is too large.
local bounds = {}

local function counts(denied)
  return cost > 0 and (strict or force or not denied)
end

-- addCost saturates, which only calls that are denied and still count can make it do.
local function addCost(used)
  return min(used + cost, maxInteger)
end

-- tally answers for a count that ends all at once. The key's value is
-- the layout, filled with two numbers that name the window, and then the count.
-- carried says that the count comes from another window.
local function tally(key, count, start, finish, used, carried, layout, first, second)
  local left, denied, write = finish - now, cost > count - used
  -- A refund from an earlier window is for a charge that this one never counted.
  local changed = counts(denied) or refund > 0 and used > 0 and now >= start
  if changed then
    used = max(0, addCost(used) - refund)
  end
  if changed or carried then
    write = function()
      command('PSETEX', key, lifeText(left), format(layout, first, second, used))
    end
  end
  return denied, count - used, denied and left or 0, used > 0 and left or 0, write
end

-- closed is any limit whose count is 0.
local function closed()
  return true, 0, -1, 0
end

-- gcra keeps CL.THROTTLE's arrival time. It fails with no text for a string that is not one.
local function gcra(key, burst, _, intervalMs, intervalNs)
  local stored, debtMs, debtNs = command('GET', key), 0, 0
  if stored then
    local ms, ns = parseArrival(stored)
    if not ms then
      fail('')
    elseif exceeds(ms, ns, now, nowFraction) then
      debtMs, debtNs = add(ms, ns, -now, -nowFraction)
    end
  end
  local toleranceMs, toleranceNs = multiply(intervalMs, intervalNs, split(burst))
  local costMs, costNs = multiply(intervalMs, intervalNs, split(cost))
  local wantedMs, wantedNs = add(debtMs, debtNs, costMs, costNs)

  local denied, changed = cost > burst or exceeds(wantedMs, wantedNs, toleranceMs + maxWait, toleranceNs)
  if refund > 0 then
    local backMs, backNs = multiply(intervalMs, intervalNs, split(refund))
    changed = debtMs + debtNs > 0
    debtMs, debtNs = add(debtMs, debtNs, -backMs, -backNs)
    if debtMs < 0 then
      debtMs, debtNs = 0, 0
    end
  elseif not denied then
    debtMs, debtNs, changed = wantedMs, wantedNs, cost > 0
  elseif force and cost > 0 and debtMs < maxSpan then
    debtMs, debtNs, changed = wantedMs, wantedNs, true
    -- More debt than maxSpan might not fit in an arrival time.
    if debtMs >= maxSpan then
      debtMs, debtNs = maxSpan, 0
    end
    wantedMs, wantedNs = add(debtMs, debtNs, costMs, costNs)
  elseif strict and exceeds(toleranceMs, toleranceNs, debtMs, debtNs) then
    debtMs, debtNs, changed = toleranceMs, toleranceNs, true
    wantedMs, wantedNs = add(debtMs, debtNs, costMs, costNs)
  end

  local over = wantedMs - toleranceMs + (wantedNs > toleranceNs and 1 or 0)
  local roomMs, roomNs = add(toleranceMs, toleranceNs, -debtMs, -debtNs)
  local remaining = roomMs < 0 and 0 or divide(roomMs, roomNs, intervalMs, intervalNs)
  return denied, remaining, denied and over - maxWait or max(0, over), debtMs + min(debtNs, 1), changed and function()
    if debtMs + debtNs == 0 then
      return command('DEL', key)
    end
    local ms, ns = add(now, nowFraction, debtMs, debtNs)
    command('PSETEX', key, lifeText(ms - now + min(ns, 1)), ms > 0 and format('%d%06d', ms, ns) or format('%d', ns))
  end
end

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

-- readSlices returns the counts of the 60 slices before this one, by age, and
-- the fields that no longer count: all of them, unless valid.
local function readSlices(key, slice, valid)
  local fields, past, stale = command('HGETALL', key), {}, {}
  for i = 1, #fields, 2 do
    local number = tonumber(fields[i])
    if number and valid and number >= slice - 60 then
      past[slice - number] = tonumber(fields[i + 1]) or foreign('counters')
    elseif number then
      stale[#stale + 1] = fields[i]
    end
  end
  return past, stale
end

local function sumSlices(past)
  local sum = 0
  for _, used in pairs(past) do
    sum = min(sum + used, maxInteger + 1)
  end
  return sum
end

-- refundSlices takes units from the past slices whose ages a loop gives, and adds
-- each new count to fields. It returns the units that those did not have.
local function refundSlices(past, slice, units, fields, firstAge, lastAge, step)
  for age = firstAge, lastAge, step do
    local taken = min(units, past[age] or 0)
    if taken > 0 then
      units, past[age] = units - taken, past[age] - taken
      fields[#fields + 1] = format('%d', slice - age)
      fields[#fields + 1] = format('%d', past[age])
    end
  end
  return units
end

-- carrySlices returns the key's counts by their age in slices of another width, and
-- the fields that hold them. A slice that has ended goes to the one that has its
-- middle, so that moving it to and fro does not change its age.
local function carrySlices(key, oldSlice, oldUsed, oldWidth, width)
  local slice, old, past, fields = floor(now / width), readSlices(key, oldSlice, true), {}, {}
  old[0] = oldUsed
  for oldAge, used in pairs(old) do
    local start = (oldSlice - oldAge) * oldWidth
    local age = start + oldWidth > now and 0 or slice - floor((start + floor(oldWidth / 2)) / width)
    if age <= 60 then
      past[age] = min((past[age] or 0) + used, maxInteger)
    end
  end
  for age = 1, 60 do
    if past[age] then
      fields[#fields + 1] = format('%d', slice - age)
      fields[#fields + 1] = format('%d', past[age])
    end
  end
  return past, fields
end

-- counters keeps a hash from slice numbers to counts. The newest slice is in
-- the field "counters" instead, as "period:slice:used:earlier", where earlier
-- sums the others. So a call that is allowed in that slice reads nothing else.
local function counters(key, count, period)
  local head, width = checked(redis.pcall('HGET', key, 'counters'), 'counters'), math.ceil(period / 60)
  local slice, current, earlier, past, stale, fields = floor(now / width), 0, 0
  local carried = false
  if head then
    local oldPeriod, oldSlice, oldUsed, oldEarlier = match(head, '^(%d+):(%d+):(%d+):(%d+)$')
    local valid = (oldPeriod or foreign('counters')) + 0 == period
    if valid and oldSlice + 0 >= slice then
      -- A call from before the newest slice counts in it.
      slice, current, earlier = oldSlice + 0, oldUsed + 0, oldEarlier + 0
    else
      past, stale = readSlices(key, slice, valid)
      if valid and slice - oldSlice <= 60 then
        past[slice - oldSlice], fields = oldUsed + 0, { oldSlice, oldUsed }
      elseif carry and not valid then
        past, fields = carrySlices(key, oldSlice + 0, oldUsed + 0, math.ceil(oldPeriod / 60), width)
        current, past[0], carried = past[0] or 0, nil, true
      end
      earlier = sumSlices(past)
    end
  elseif command('EXISTS', key) == 1 then
    foreign('counters')
  end
  local life = (slice + 61) * width - now

  -- A refund from a slice that no longer counts gives nothing back.
  local refunded = refund > 0 and floor(now / width) >= slice - 60 and current + earlier > 0
  if refunded then
    local ownAge, left = slice - floor(now / width), refund
    if ownAge > 0 or refund > current then
      past, fields = past or readSlices(key, slice, true), fields or {}
      -- It takes from its own slice on, or those after it would come to count as older.
      left = refundSlices(past, slice, refund, fields, ownAge, 1, -1)
      refundSlices(past, slice, max(0, left - current), fields, ownAge + 1, 60, 1)
      earlier = sumSlices(past)
    end
    current = max(0, current - left)
  end

  local denied, write = cost > count - current - earlier
  if counts(denied) then
    current = addCost(current)
  end
  if counts(denied) or refunded or carried then
    write = function()
      command('HSET', key, 'counters', format('%d:%d:%d:%d', period, slice, current, earlier), unpack(fields or {}))
      if stale and stale[1] then
        command('HDEL', key, unpack(stale))
      end
      if carried and fields[1] then
        command('HSET', key, unpack(fields)) -- a stale field may have had the number of a new one
      end
      command('PEXPIRE', key, lifeText(life))
    end
  end
  -- timeUntil is how long it takes for the sum to fall to room.
  local function timeUntil(room)
    local age = 0
    room = room - current
    if room >= earlier then
      return 0
    end
    while room >= 0 and age < 60 do
      past = past or readSlices(key, slice, true)
      age = age + 1
      room = room - (past[age] or 0)
    end
    return life - age * width
  end
  return denied, count - current - earlier, denied and timeUntil(count - cost) or 0, timeUntil(0), write
end

-- search returns the first position from low on that passes the test, or high
-- if none before it does. It is quickest for an answer near low.
local function search(low, high, passes)
  local step = 1
  while low < high do
    local probe = min(low + step - 1, floor((low + high) / 2))
    if passes(probe) then
      high = probe
    else
      low, step = probe + 1, step * 2
    end
  end
  return low
end

local function parseEntry(text)
  local stamp, first = match(text, '^(%d+)(%d%d%d%d%d%d)$')
  return (stamp or foreign('log')) + 0, first + 0
end

-- maxHeld bounds an overdraft. A log spans up to twice this, since most of its
-- oldest entry may have been pushed out, and that must be under a million.
local maxHeld, tailFormat = 400000, 'log:%d:%d:%d:%d%06d'

-- maxRenumbered bounds the entries that a refund rewrites. One that is older than more gives nothing back.
local maxRenumbered = 1000

-- log keeps a list with an entry for each call, whatever its cost, oldest first.
-- Units of cost are numbered modulo a million, and an entry is its time followed
-- by six digits for its first unit. So any run of entries is summed by one
-- subtraction. The last entry follows "log:period:held:next:", where next is the
-- next unit's number, and only the newest held units count.
local function log(key, count, period)
  local tail = checked(redis.pcall('LINDEX', key, '-1'), 'log')
  local stamps, firsts, length, oldest, held, nextUnit, stamp, reset, newest = {}, {}, 0, 0, 0, 0, now, 0
  local function stampAt(position)
    if not stamps[position] then
      stamps[position], firsts[position] = parseEntry(command('LINDEX', key, format('%d', position)))
    end
    return stamps[position]
  end
  local function unitsFrom(position)
    return position < length and stampAt(position) and (nextUnit - firsts[position]) % 1e6 or 0
  end
  -- holder is the position of the entry with the nth newest unit.
  local function holder(n)
    return n == 0 and length or search(oldest, length, function(position) return unitsFrom(position + 1) < n end)
  end

  if tail then
    local oldPeriod, oldHeld, oldNext, entry = match(tail, '^log:(%d+):(%d+):(%d+):(%d+)$')
    length = command('LLEN', key)
    oldest = length
    -- Entries have their own times, so they count under any period with no need to move them.
    if (oldPeriod or foreign('log')) + 0 == period or carry then
      stamps[length - 1], firsts[length - 1] = parseEntry(entry)
      -- A call from before the newest entry counts at that entry's time.
      newest, nextUnit, stamp, reset = entry, oldNext + 0, max(now, stamps[length - 1]), max(0, stamps[length - 1] + period - now)
      oldest = search(0, length, function(position) return stampAt(position) > stamp - period end)
      held = min(oldHeld + 0, unitsFrom(oldest))
    end
  end

  -- A refund for a call that no longer counts gives nothing back.
  if refund > 0 and held > 0 and now > stamp - period then
    if refund >= held then
      return false, count, 0, 0, function() command('DEL', key) end
    end
    -- A refund that is dated before the newest entry takes from its own time on.
    -- Those after it would otherwise come to count as older.
    local own, since = length, 0
    if stamp > now then
      own = search(oldest, length, function(position) return stampAt(position) >= now end)
      since = own == oldest and held or unitsFrom(own)
    end
    -- The list is to end with the entries from first to last, renumbered, and moved to the position start.
    local first, last, start
    if refund >= since then
      first = holder(refund + 1)
      last, start = first, first
      stampAt(first)
    elseif length - own <= maxRenumbered then
      first, last, start = holder(since - refund), length - 1, own
      for position = first, last do
        firsts[position] = (nextUnit - unitsFrom(position) - refund) % 1e6
      end
      firsts[first] = (nextUnit - since) % 1e6
    end
    if start then
      held, reset = held - refund, stamps[last] + period - now
      return false, count - held, 0, reset, function()
        for position = first, last do
          local entry = format('%d%06d', stamps[position], firsts[position])
          if position == last then
            entry = format(tailFormat, period, held, (nextUnit - refund) % 1e6, stamps[last], firsts[last])
          end
          command('LSET', key, format('%d', start + position - first), entry)
        end
        command('LTRIM', key, format('%d', oldest), format('%d', start + last - first))
        command('PEXPIRE', key, lifeText(reset))
      end
    end
  end

  local denied, added, wait, write = cost > count - held, 0, 0
  if counts(denied) then
    -- Under carry, another limit on the key may have a greater count.
    local most = (force or carry) and maxHeld or count
    added, reset = min(cost, most), stamp + period - now
    local kept = min(held, most - added)
    local from, folded = kept < held and holder(kept) or oldest
    -- count entries and the new one are enough to deny any call. Only FORCE makes
    -- more, and then the oldest are folded into one.
    if from < length - count then
      from = length - count
      folded = format('%d%06d', stampAt(from), (nextUnit - kept) % 1e6)
    end
    write = function()
      command('RPUSH', key, format(tailFormat, period, kept + added, (nextUnit + added) % 1e6, stamp, nextUnit))
      if from < length then
        command('LSET', key, '-2', newest)
      end
      if folded then
        command('LSET', key, format('%d', from), folded)
      end
      if from > 0 then
        command('LTRIM', key, format('%d', from), '-1')
      end
      command('PEXPIRE', key, lifeText(reset))
    end
  end
  if denied then
    local room = count - cost - added
    wait = (room < 0 and stamp or stampAt(holder(room + 1))) + period - now
  end
  return denied, count - held - added, wait, reset, write
end

bounds[log] = function(count)
  return count > 100000 and 'ERR count must be at most 100000 for log: lower it, or use counters'
end

local clocksApart = 'ERR the clocks of cellproxy and Redis are over half a calendar period apart: set them right'

-- choosePeriod is given the periods before and after an edge. It returns the start
-- and end of the one that has the instant, or nothing.
local function choosePeriod(instant, before, edge, after)
  if instant >= before and instant < edge then
    return before, edge
  elseif instant >= edge and instant < after then
    return edge, after
  end
end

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

local algorithms = { closed, gcra, fixed, sliding, counters, log, calendar }

-- A call's limits are considered one by one, and then charged all or none.
-- writes has the changes that need the whole call to be allowed, and
-- sureWrites those of limits that are forced, or write on their own denial.
local limited, writes, sureWrites

local function begin()
  limited, writes, sureWrites = false, {}, nil
end

-- consider returns one limit's verdict: denied, remaining, wait (-1 for never) and reset,
-- and then whether a denial that does not count still changes the key.
-- The arguments after capacity are the algorithm's own.
local function consider(algorithm, shadow, key, capacity, first, second, third)
  local denied, remaining, wait, reset, write = algorithm(key, capacity, first, second, third)
  if refund > 0 then
    denied, wait = false, 0
  elseif denied then
    limited = limited or not shadow
    if cost > capacity then
      wait = -1
    end
  end
  if write and (denied or force) then
    sureWrites = sureWrites or {}
    sureWrites[#sureWrites + 1] = write
  elseif write then
    writes[#writes + 1] = write
  end
  return denied, max(0, remaining), wait, reset, denied and write and not counts(true)
end

local function charge()
  for i = 1, limited and 0 or #writes do
    writes[i]()
  end
  for i = 1, sureWrites and #sureWrites or 0 do
    sureWrites[i]()
  end
end

-- Reading arguments, with the errors of the commands.
local function quote(text)
  return "'" .. string.gsub(string.sub(text, 1, 128), '[%z\r\n]', ' ') .. "'"
end

local function integer(name, text, least, most)
  local number = match(text, least < 0 and '^[+-]?%d+$' or '^%+?%d+$') and text + 0.0 -- a float on Lua 5.4 too
  if not number or number < least or number > most then
    fail(format('ERR %s must be a whole number from %d to %d, not ', name, least, most) .. quote(text))
  end
  return number
end

local function unknown(kind, text, choices)
  fail('ERR unknown ' .. kind .. ' ' .. quote(text) .. ': use ' .. choices)
end

-- valueAfter returns the value of the option at ARGV[position].
local function valueAfter(position)
  return ARGV[position + 1] or fail('ERR ' .. string.upper(ARGV[position]) .. ' needs a value after it')
end

-- answer turns pcall's results into the script's reply.
-- Dragonfly would send a float as text, and on its Lua floor gives an integer.
local function answer(ok, reply)
  for i = 1, type(reply) == 'table' and #reply or 0 do
    reply[i] = floor(reply[i])
  end
  return ok and reply or { err = reply }
end

local algorithmNamed = { gcra = gcra, fixed = fixed, sliding = sliding, counters = counters, log = log, calendar = calendar }
local algorithmChoices = 'gcra, fixed, sliding, counters, log or calendar'

-- These are floats, because on Lua 5.4 a product of integers wraps around.
local units = { [''] = 1e3, ms = 1.0, s = 1e3, m = 60e3, h = 3600e3, d = 86400e3 }

-- duration takes a unit in any case, but for "M", which could mean months.
local function duration(name, text, least)
  local digits, suffix = match(text, '^%+?(%d+)(%a?%a?)$')
  local unit = digits and suffix ~= 'M' and units[string.lower(suffix)]
  if not unit or digits * unit < least or digits * unit > maxSpan then
    local range = 'ERR %s must be whole seconds, or a whole number with ms, s, m, h or d, from %dms to 200 years, not '
    fail(format(range, name, least) .. quote(text))
  end
  return digits * unit
end

-- The periods of the calendar algorithm, in UTC. A month's number counts from
-- January of the year 0, and a day's from 1 January 1970.
local dayLength, firstMonth = 86400000, 1970 * 12

-- firstDayOf counts years from March, which puts a leap day last.
local function firstDayOf(month)
  local year, sinceMarch = floor((month - 2) / 12), (month - 2) % 12
  return 365 * year + floor(year / 4) - floor(year / 100) + floor(year / 400) + floor((153 * sinceMarch + 2) / 5) - 719468
end

-- parseDate reads yyyy-mm-dd as a month's number and a day of that month, or returns nothing.
local function parseDate(text)
  local year, month, day = match(text, '^(%d%d%d%d)%-(%d%d)%-(%d%d)$')
  if year and month + 0 >= 1 and month + 0 <= 12 then
    month, day = year * 12 + month - 1, day + 0
    return day >= 1 and day <= firstDayOf(month + 1) - firstDayOf(month) and { month = month, day = day }
  end
end

-- Each unit's length, how many of it make 200 years, and the day of January 1970 on which one began.
local calendarUnits = {
  d = { days = 1, most = 73000, day = 1 },
  w = { days = 7, most = 10428, day = 5 },
  mo = { months = 1, most = 2400, day = 1 },
  y = { months = 12, most = 200, day = 1 },
}

-- parseSchedule reads a period such as 1mo, or returns nothing. since is from
-- parseDate, or nil. A schedule is a function from a time to its period's start and end.
local function parseSchedule(text, since)
  local digits, suffix = match(text, '^%+?(%d+)(%a+)$')
  local unit, length = digits and calendarUnits[string.lower(suffix)], digits and tonumber(digits)
  if not unit or length < 1 or length > unit.most then
    return nil
  end
  since = since or { month = firstMonth, day = unit.day }
  local sinceDay = firstDayOf(since.month) + since.day - 1
  local function startOf(n)
    if unit.days then
      return (sinceDay + n * length * unit.days) * dayLength
    end
    local month = since.month + n * length * unit.months
    return min(firstDayOf(month) + since.day - 1, firstDayOf(month + 1) - 1) * dayLength
  end
  return function(instant)
    local averageDays = length * (unit.days or unit.months * 365.2425 / 12)
    local n = floor((instant / dayLength - sinceDay) / averageDays) + 1
    while startOf(n) > instant do
      n = n - 1
    end
    return startOf(n), startOf(n + 1)
  end
end

-- given has the options so far, by keyword.
local given = {}

-- readOption returns the position after the option.
local function readOption(word, position)
  if given[word] then
    fail('ERR ' .. word .. ' is given twice: remove one')
  elseif word == 'PEEK' or word == 'STRICT' or word == 'FORCE' then
    given[word] = true
    return position + 1
  elseif word == 'BURST' then
    given.BURST = integer(word, valueAfter(position), 0, maxInteger)
  elseif word == 'COST' or word == 'TAKE' then
    given[word] = integer(word, valueAfter(position), -maxInteger, maxInteger)
  elseif word == 'ZONE' then
    given.ZONE = valueAfter(position) == 'UTC' or fail('ERR the script has no time zones: remove ZONE to count in UTC, or call cellproxy')
  elseif word == 'SINCE' then
    local date = valueAfter(position)
    given.SINCE = parseDate(date) or fail('ERR SINCE must be a date as yyyy-mm-dd, not ' .. quote(date))
  elseif word == 'AT' then
    given.AT = integer(word, valueAfter(position), 0, 2900000000000)
  elseif word == 'MAXWAIT' then
    given.MAXWAIT = duration(word, valueAfter(position), 0)
  elseif word == 'USING' then
    local name = valueAfter(position)
    given.USING = algorithmNamed[string.lower(name)] or unknown('USING algorithm', name, algorithmChoices)
  else
    unknown('option', ARGV[position], 'BURST, USING, TAKE, ZONE, SINCE, AND, COST, FORCE, PEEK, STRICT, MAXWAIT or AT')
  end
  return position + 2
end

-- readPeriod returns milliseconds, or for a calendar 0 and a schedule.
local function readPeriod(text, algorithm)
  if algorithm == calendar then
    return 0, parseSchedule(text, given.SINCE)
      or fail('ERR period must be a whole number with d, w, mo or y for calendar, up to 200 years, not ' .. quote(text))
  elseif given.ZONE or given.SINCE then
    fail('ERR ZONE and SINCE work only with calendar: add USING calendar, or remove them')
  elseif not match(text, '[dD]$') and parseSchedule(text) then
    fail('ERR period ' .. quote(text) .. ' works only with calendar: add USING calendar, or give days with d')
  end
  return duration('period', text, 1)
end

local function newLimit(key, count, periodText, alone)
  local algorithm, burst = given.USING or gcra, given.BURST or count
  local period, schedule = readPeriod(periodText, algorithm)
  if given.BURST and algorithm ~= gcra then
    fail('ERR BURST works only with gcra: remove BURST or USING')
  elseif given.MAXWAIT and (not alone or given.STRICT or algorithm ~= gcra) then
    fail('ERR MAXWAIT works only with one gcra limit: not with AND, STRICT or another algorithm')
  elseif bounds[algorithm] and bounds[algorithm](count) then
    fail(bounds[algorithm](count))
  elseif count == 0 then
    return { algorithm = closed, key = key, capacity = 0 }
  elseif algorithm ~= gcra then
    return { algorithm = algorithm, key = key, capacity = count, period = period, schedule = schedule }
  end
  local intervalMs, intervalNs = floor(period / count), divide(period % count, 0, split(count))
  local toleranceMs, toleranceNs = multiply(intervalMs, intervalNs, split(burst))
  if intervalMs + intervalNs == 0 then
    fail('ERR count must be at most one a nanosecond for gcra: lower it, or use fixed')
  elseif exceeds(toleranceMs, toleranceNs, maxSpan - (given.MAXWAIT or 0), 0) then
    fail('ERR BURST * period / count, plus MAXWAIT, must be at most 200 years')
  end
  return { algorithm = gcra, key = key, capacity = burst, intervalMs = intervalMs, intervalNs = intervalNs }
end

local function usage()
  fail('ERR each limit needs a key, a count and a period: CL.LIMIT key count period [BURST n] [USING algorithm] '
    .. '[TAKE n] [ZONE zone] [SINCE date] [AND key count period ...] [COST n] [FORCE] [PEEK] [STRICT] [MAXWAIT duration] [AT unix-ms]')
end

-- readLimit reads a limit and any options, and returns the position of the next AND too.
local function readLimit(index, position)
  if not KEYS[index] or not ARGV[position + 1] then
    usage()
  end
  local count, period = integer('count', ARGV[position], 0, maxInteger), ARGV[position + 1]
  position, given.BURST, given.USING, given.TAKE, given.ZONE, given.SINCE = position + 2, nil, nil, nil, nil, nil
  while ARGV[position] and string.upper(ARGV[position]) ~= 'AND' do
    position = readOption(string.upper(ARGV[position]), position)
  end
  local limit = newLimit(KEYS[index], count, period, index == 1 and not ARGV[position])
  limit.take = given.TAKE
  return limit, position
end

local function readLimits()
  local limits, seen, position = {}, {}, 0
  for index = 1, 16 do
    limits[index], position = readLimit(index, position + 1)
    if seen[KEYS[index]] then
      fail('ERR key ' .. quote(KEYS[index]) .. ' is given twice: give each limit its own key')
    elseif not ARGV[position] then
      return index == #KEYS and limits or usage()
    end
    seen[KEYS[index]] = true
  end
  fail('ERR AND joins at most 16 limits: make several calls')
end

local function considerLimit(limit)
  local signed = limit.take or given.COST or 1
  cost, refund = max(0, signed), max(0, -signed)
  if limit.schedule then
    local start, finish = limit.schedule(now)
    return consider(calendar, false, limit.key, limit.capacity, start, start, finish)
  end
  return consider(limit.algorithm, false, limit.key, limit.capacity, limit.period, limit.intervalMs, limit.intervalNs)
end

-- decide returns the reply, which describes the limit with the longest wait, or
-- else with the fewest remaining.
local function decide(limits)
  local reply, longest, fewest
  begin()
  for i, limit in ipairs(limits) do
    local denied, remaining, wait, reset = considerLimit(limit)
    local length = wait < 0 and math.huge or wait
    if not reply or length > longest or length == longest and remaining < fewest then
      reply, longest, fewest = { denied and 1 or 0, limit.capacity, remaining, wait, reset, i - 1 }, length, remaining
    end
  end
  if not given.PEEK then
    charge()
  end
  return reply
end

local ok, reply = pcall(function()
  local limits = readLimits()
  if given.FORCE and (given.STRICT or given.MAXWAIT) then
    fail('ERR FORCE does not go with STRICT or MAXWAIT: remove one')
  end
  force, strict, maxWait = given.FORCE, given.STRICT, given.MAXWAIT or 0
  setTime(given.AT or -1)
  return decide(limits)
end)
if reply == '' then
  reply = "ERR the key's value is not an arrival time (an integer from 0 to 2^63-1): use another key, or delete this one"
end
return answer(ok, reply)
