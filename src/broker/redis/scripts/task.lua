-- Precedes the scripts that read Celery tasks. `split_body` returns the length of a task's body, and the task with
-- an empty one, because decoding a large body would block Redis. It needs the body first, as kombu writes it.
local BODY_PREFIX = '{"body": "'

local function split_body(message)
  local quote = message:sub(1, #BODY_PREFIX) == BODY_PREFIX and message:find('"', #BODY_PREFIX + 1, true)
  if not quote or message:sub(quote - 1, quote - 1) == '\\' then return 0, message end
  return quote - 1 - #BODY_PREFIX, BODY_PREFIX .. message:sub(quote)
end

