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
