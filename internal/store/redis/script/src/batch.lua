-- Decides many calls of gcra, fixed, sliding and calendar limits. It reads every key
-- once, runs the calls in order on numbers, and writes each changed key once. It
-- returns only the time and what each key held, from which the caller works out every verdict.
--
-- KEYS:  distinct keys, in the order of their first use. A script that is to cross
--        slots declares none, and has them after its two arguments.
-- ARGV:  the caller's time (see clock.lua), and the calls: a byte that is 1 if any has
--        several limits, and then runs of calls that are alike. A run is doubles for its
--        number of calls and for the limits in each, and then for each limit:
--          doubles  its key's position, or 0 for the next key that no call has used; a window's
--                   capacity; and then the step: how often to try it, and four numbers of the algorithm's
--          bytes    the algorithm's letter, shadow, quota, force, strict and carry, and
--                   private, which says that this is the only use of the key, by a call with one limit
-- Reply: a line for each key, and then "clock nowMs nowNs". A key's line is its value
--        before the script (0 for none), followed by the error if its write failed; or
--        "-" and the error, if any, for an unusable key.
--
-- Nothing is raised after the first write, so a failed script has charged nothing.

local callerTime, calls = ARGV[1], ARGV[2]
local command, format, tonumber, type = redis.pcall, string.format, tonumber, type
local layered = string.byte(calls) == 1
--#include clock

-- A key's state is up to three values. gcraStep and windowStep take a step, and return
-- nil and an error, or else functions:
--   parse(text)    returns the state, or nothing for another algorithm's value
--   apply(state, capacity)
--                  returns denied, changed and the next state, as if the limit were the call's only one
--   encode(state)  returns the text and its life, or nothing to delete the key
--   extend         is optional: see gcra_step.lua
--#include gcra_step
--#include window_step
--#include batch_keys

-- Each run heads a list of its limits, in which rest is the next.
local runs, steps, position = {}, {}, 2
while position < #calls do
  local count, size, key, capacity, packed
  count, size, position = struct.unpack('<dd', calls, position)
  local last = { count = count, rest = false }
  runs[#runs + 1] = last
  for _ = 1, size do
    key, capacity, packed, position = struct.unpack('<ddc47', calls, position)
    if not steps[packed] then
      local times, first, second, third, fourth, letter, shadow, quota, force, strict, carry, private = struct.unpack('<dddddc1BBBBBB', packed)
      local newStep = letter == 'g' and gcraStep or windowStep
      local parse, apply, encode, extend = newStep(letter, times, force == 1, strict == 1, carry == 1, first, second, third, fourth)
      if not parse then
        return { err = apply }
      end
      steps[packed] = {
        parse = parse, apply = apply, encode = encode, extend = private == 1 and extend,
        shadow = shadow == 1, quota = quota == 1, force = force == 1, outcomes = {},
      }
    end
    last.rest = { step = steps[packed], key = key, capacity = capacity, rest = false }
    last = last.rest
  end
end

-- An outcome is what a step makes of a key: { text, life, encode, denied, changed, state..., capacity },
-- where writeKey fills in the first two. changes has each key's last, by position.
local changes, keysUsed = {}, 0

-- newOutcome is given a key's text or last outcome. It returns nothing if the key is unusable.
-- Keys often hold the same, if only because they are new, so a step keeps its outcomes.
local function newOutcome(step, capacity, held, isOutcome)
  local first, second, third
  if isOutcome then
    first, second, third = held[6], held[7], held[8]
  else
    first, second, third = step.parse(held)
  end
  if first then
    local denied, changed
    denied, changed, first, second, third = step.apply(first, second, third, capacity)
    local outcome = { false, false, step.encode, denied, changed, first, second, third, capacity }
    step.outcomes[held] = outcome
    return outcome
  end
end

-- decide considers a limit and the rest of its call, and on the way back charges them all
-- or none. It is given what the limits before it have found, and returns the same for all:
--   limited   a limit denies the call
--   failed    a key is unusable
--   inQuota   nil if there is no quota, and else whether one has room
local function decide(limit, limited, failed, inQuota)
  local step, index = limit.step, limit.key
  if index == 0 then
    index = keysUsed + 1
    keysUsed = index
  end
  local change = changes[index]
  local held = change or lines[index]
  local outcome = step.outcomes[held]
  if not outcome or outcome[9] ~= limit.capacity then
    outcome = newOutcome(step, limit.capacity, held, change)
    if not outcome then
      failed, lines[index] = true, refused[index] or '-'
    end
  end

  local denied = outcome and outcome[4]
  if step.quota then
    inQuota = inQuota or step.shadow or not denied
  elseif denied and not step.shadow then
    limited = true
  end
  if limit.rest then
    limited, failed = decide(limit.rest, limited, failed, inQuota)
  elseif inQuota == false then
    limited = true
  end

  -- What a limit changes on its own denial stands.
  if (not limited or denied or step.force) and not failed and outcome[5] then
    changes[index] = outcome
  end
  return limited, failed
end

for i = 1, #runs do
  local limit = runs[i].rest
  local extend = limit.step.extend
  for _ = 1, runs[i].count do
    local text = extend and lines[keysUsed + 1]
    if text and extend(keys[keysUsed + 1], text) then
      keysUsed = keysUsed + 1
    else
      decide(limit)
    end
  end
end

for index = 1, #keys do
  local stored, outcome = lines[index], changes[index]
  if outcome then
    lines[index] = writeKey(keys[index], stored, outcome)
  elseif not stored then
    lines[index] = '0'
  end
end
lines[#keys + 1] = format('%s %d %d', clock, nowMs, nowNs)
return table.concat(lines, '\n')
