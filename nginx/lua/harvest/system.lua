-- What the balancer needs of Linux: memory that all workers share, and a private socket.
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
local READ_WRITE, SHARED_ANONYMOUS, OWNER_ONLY = 3, 0x21, tonumber("700", 8)
local UNIX, NONBLOCKING_STREAM, REFUSED = 1, 0x801, 111

local M = {}

-- A zeroed array, shared with the workers that are forked later. A reload frees it.
function M.shared_array(element, count)
    local bytes = ffi.sizeof(element) * count
    local memory = C.harvest_mmap(nil, bytes, READ_WRITE, SHARED_ANONYMOUS, -1, 0)
    assert(ffi.cast("intptr_t", memory) ~= -1, "no memory to share")
    return ffi.gc(ffi.cast(element .. "*", memory), function() C.harvest_munmap(memory, bytes) end)
end

-- Nginx opens its sockets to everyone, so the folder must do the guarding, however it was copied.
-- And Nginx will not start if a crash left the socket behind.
function M.prepare_socket(path)
    local folder = path:match("(.*)/")
    C.harvest_mkdir(folder, OWNER_ONLY)
    assert(C.harvest_chmod(folder, OWNER_ONLY) == 0, "cannot make " .. folder .. " private")
    local probe = C.harvest_socket(UNIX, NONBLOCKING_STREAM, 0)
    local address = ffi.new("harvest_address", UNIX, path)
    if C.harvest_connect(probe, address, ffi.sizeof(address)) ~= 0 and ffi.errno() == REFUSED then
        os.remove(path)
    end
    C.harvest_close(probe)
end

return M
