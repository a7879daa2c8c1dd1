--#include state

--#include wide

--#include arrival

--#include request

--#include algorithms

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
