-- One try of one server, from the choice until Nginx is done with that server.
--
-- Nginx tells Lua how an attempt ended only if it tries again. In every other case the answer is in
-- the request's $upstream_ variables, which have an entry for each attempt.
local ffi = require "ffi"
local base = require "resty.core.base"
local Policy = require "harvest.policy"
-- It declares ngx_http_lua_ffi_var_get.
require "resty.core.var"

local floor = math.floor

local NGX_OK = 0
local SWITCHING_PROTOCOLS = 101
local FIRST_SERVER_ERROR = 500

local value = ffi.new("unsigned char *[1]")

-- This is ngx.var[name], for a request that need not be the current one.
local function variable(request, name)
    local length = base.get_size_ptr()
    local scratch = base.get_string_buf(#name)
    local result = ffi.C.ngx_http_lua_ffi_var_get(
        request, name, #name, scratch, 0, value, length, base.get_errmsg_ptr())
    if result ~= NGX_OK then return "" end
    return ffi.string(value[0], length[0])
end

-- Commas separate retries, and colons separate internal redirects.
local function split(list)
    local entries = {}
    for entry in list:gsub(" : ", ", "):gmatch("[^, ]+") do
        table.insert(entries, entry)
    end
    return entries
end

local Attempt = {}
Attempt.__index = Attempt

-- `request` is Nginx's own record of the request or subrequest.
function Attempt.begin(upstream, place, request, tried, now)
    upstream.peers:take(place, floor(now))
    local self = { upstream = upstream, place = place, request = request, tried = tried, sent = now }
    return setmetatable(self, Attempt)
end

-- This attempt's entry in an $upstream_ variable, as a number. Where Nginx shows "-", it is nil.
local function entry(self, name)
    local list = variable(self.request, name)
    if not list:find(" ", 1, true) then return tonumber(list) end

    local addresses = split(variable(self.request, "upstream_addr"))
    local own_address = self.upstream.peers.servers[self.place].address
    local position = #addresses
    for index, address in ipairs(addresses) do
        if address == own_address then position = index end
    end
    return tonumber(split(list)[position] or "-")
end

-- End the attempt, and learn nothing from it.
function Attempt:drop(now)
    self.upstream.peers:free(self.place, false, floor(now))
end

local function finish(self, latency, failed, blamed, now)
    self.upstream.peers:free(self.place, blamed, floor(now))
    Policy.observe(self.upstream.histories[self.place], latency, failed, now)
end

-- End an attempt that Nginx is retrying. It has `failed` unless the server answered 403 or 404.
function Attempt:retry(failed, now)
    finish(self, now - self.sent, failed, failed, now)
end

-- End the attempt if Nginx is done with the server, and return whether it was. The client may still
-- be reading the answer, but that is not the server's time.
function Attempt:settle(now)
    local latency = entry(self, "upstream_response_time")
    if not latency then return false end

    local status = entry(self, "upstream_status")
    if not status or status == SWITCHING_PROTOCOLS then
        -- The client left or sent a bad body, or it kept a WebSocket for as long as it liked.
        self:drop(now)
    elseif status < FIRST_SERVER_ERROR then
        finish(self, latency, false, false, now)
    else
        -- Without a retry, Nginx blames a server only if no valid header came from it.
        finish(self, latency, true, not entry(self, "upstream_header_time"), now)
    end
    return true
end

return Attempt
