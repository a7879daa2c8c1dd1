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
