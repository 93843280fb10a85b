package main

import "golang.org/x/sys/unix"

// A reserve is memory for the page cache to take during a drain. A virtual machine may give its free pages
// back to the host within seconds, and the first write to each would then cost more than the rest of
// the broker's work. So the reserve is written to beforehand, and freed just ahead of the need.
type reserve struct {
	memory []byte
	freed  int
}

const (
	// reserveAhead is freed before the drain starts.
	reserveAhead = 256 << 20
	// cachedBytes is what a message adds to the page cache beside its payload: the rest of its record, and its row.
	cachedBytes = 500
	hugePage    = 2 << 20
	// madviseHugePage is Linux's number, written out so that other systems compile as far as the benchmark's refusal.
	madviseHugePage = 14
)

func newReserve(bytes int) (*reserve, error) {
	memory, err := unix.Mmap(-1, 0, reserveAhead+bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	_ = unix.Madvise(memory, madviseHugePage) // only to make freeing cheap
	for i := 0; i < len(memory); i += 4096 {
		memory[i] = 1
	}
	return &reserve{memory: memory}, nil
}

// free gives up what a drain needs next, once it has done that share of its work.
func (r *reserve) free(share float64) {
	upTo := min(reserveAhead+int(share*float64(len(r.memory)-reserveAhead)), len(r.memory)) / hugePage * hugePage
	if upTo > r.freed {
		_ = unix.Madvise(r.memory[r.freed:upTo], unix.MADV_DONTNEED) // if it fails, the page cache takes other pages
		r.freed = upTo
	}
}

func (r *reserve) close() { _ = unix.Munmap(r.memory) }
