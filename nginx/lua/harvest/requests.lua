-- The clients' requests that this worker has balanced and not yet logged, with their open attempts.
--
-- A request's number is kept in $harvest_request, which its subrequests share and an internal
-- redirect does not wipe. Attempts are settled whenever the request is balanced again, when it is
-- logged, and by a timer in between, so that a slow reader does not hold a server's connection.
local var = ngx.var

-- Each look takes a few bytes from the request's memory, so looks get rarer as it gets older.
local LOOK_AFTER_SHARE_OF_AGE = 0.05

local by_number = {}
local last_number = 0

local Request = {}
Request.__index = Request

-- The current request, or nil if it has not been balanced.
function Request.current()
    return by_number[tonumber(var.harvest_request) or 0]
end

function Request.add(now)
    local self = setmetatable({ context = ngx.ctx, began = now, next_look = now }, Request)
    last_number = last_number + 1
    self.number = last_number
    by_number[last_number] = self
    var.harvest_request = last_number
    return self
end

-- Remove and return the open attempt of one request or subrequest of Nginx's.
function Request:take_attempt_of(nginx_request)
    for index, attempt in ipairs(self) do
        if attempt.request == nginx_request then return table.remove(self, index) end
    end
end

-- End the attempts that Nginx is done with.
function Request:settle(now)
    local index = #self
    while index > 0 do
        if self[index]:settle(now) then
            table.remove(self, index)
        end
        index = index - 1
    end
end

-- Drop the request, with any attempts that are still open.
function Request:forget(now)
    by_number[self.number] = nil
    while self[1] do
        table.remove(self):drop(now)
    end
end

-- Nginx keeps a request's ngx.ctx in this registry for just as long as it keeps the request.
local function live_contexts()
    local live = {}
    for _, context in pairs(debug.getregistry().ngx_lua_ctx_tables or {}) do
        live[context] = true
    end
    return live
end

-- For the timer. A request can end unseen, if its location has a log_by_lua that does not call the
-- balancer. Its memory is gone by then, so it must not be read.
function Request.settle_all()
    local now = ngx.now()
    local live
    for _, request in pairs(by_number) do
        if now > request.next_look then
            request.next_look = now + LOOK_AFTER_SHARE_OF_AGE * (now - request.began)
            live = live or live_contexts()
            if live[request.context] then
                request:settle(now)
            else
                request:forget(now)
            end
        end
    end
end

return Request
