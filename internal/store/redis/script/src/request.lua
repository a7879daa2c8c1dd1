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
