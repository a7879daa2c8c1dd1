package main

import (
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// useHugePages moves a server's heap into huge pages, and reports whether most of it
// went there. That needs Linux 6.1 and CAP_SYS_NICE.
func (s *server) useHugePages() bool {
	const hugePage = 2 << 20
	pid := s.cmd.Process.Pid
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(process) }()

	var moved float64
	for mapping := range strings.Lines(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))))) {
		var from, to uintptr
		if _, err := fmt.Sscanf(mapping, "%x-%x rw-p", &from, &to); err != nil {
			continue
		}
		// One page at a time, since the call stops at the first that it cannot move.
		for page := (from + hugePage - 1) / hugePage * hugePage; page+hugePage <= to; page += hugePage {
			span := unix.RemoteIovec{Base: page, Len: hugePage}
			_, _, errno := unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(process), uintptr(unsafe.Pointer(&span)), 1, unix.MADV_COLLAPSE, 0, 0)
			if errno == 0 {
				moved += hugePage
			}
		}
	}
	return moved > s.resident()/2
}
