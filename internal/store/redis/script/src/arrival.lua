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
