-- What the balancer needs of Linux: files, memory that all workers share, and a private socket.
local ffi = require "ffi"

-- Under names of their own, which cannot clash with another library's declarations.
ffi.cdef [[
void *harvest_mmap(void *, size_t, int, int, int, long) __asm__("mmap");
int harvest_munmap(void *, size_t) __asm__("munmap");
int harvest_mkdir(const char *, unsigned) __asm__("mkdir");
int harvest_chmod(const char *, unsigned) __asm__("chmod");
int harvest_socket(int, int, int) __asm__("socket");
int harvest_connect(int, const void *, unsigned) __asm__("connect");
int harvest_close(int) __asm__("close");
typedef struct { unsigned short family; char path[108]; } harvest_address;
]]
assert(ffi.os == "Linux", "Harvest's balancer needs Linux")

local C = ffi.C
local READ_WRITE = 0x3
local SHARED_ANONYMOUS = 0x21
local MAP_FAILED = -1
local OWNER_ONLY = tonumber("700", 8)
local AF_UNIX = 1
local NONBLOCKING_STREAM = 0x801
local ECONNREFUSED = 111

local M = {}

-- Returns a file's text, or nil and the reason.
function M.read_file(path)
    local file, problem = io.open(path)
    if not file then return nil, problem end
    local text = file:read("*a")
    file:close()
    if not text then return nil, path .. " is not a file" end
    return text
end

-- A zeroed array, shared with the workers that are forked later. A reload frees it.
function M.shared_array(element, count)
    local bytes = ffi.sizeof(element) * count
    local memory = C.harvest_mmap(nil, bytes, READ_WRITE, SHARED_ANONYMOUS, -1, 0)
    assert(ffi.cast("intptr_t", memory) ~= MAP_FAILED, "no memory to share")
    return ffi.gc(ffi.cast(element .. "*", memory), function() C.harvest_munmap(memory, bytes) end)
end

local function is_left_by_a_crash(socket_path)
    local probe = C.harvest_socket(AF_UNIX, NONBLOCKING_STREAM, 0)
    local address = ffi.new("harvest_address", AF_UNIX, socket_path)
    local failed = C.harvest_connect(probe, address, ffi.sizeof(address)) ~= 0
    local refused = failed and ffi.errno() == ECONNREFUSED
    C.harvest_close(probe)
    return refused
end

-- Nginx will not start if a crash left the socket behind. And it opens its sockets to everyone, so
-- the folder must do the guarding, however it was copied.
function M.prepare_socket(path)
    local folder = path:match("(.*)/")
    C.harvest_mkdir(folder, OWNER_ONLY)
    if is_left_by_a_crash(path) then
        os.remove(path)
    end
    assert(C.harvest_chmod(folder, OWNER_ONLY) == 0, "cannot make " .. folder .. " private")
end

return M
