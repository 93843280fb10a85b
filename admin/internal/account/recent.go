package account

import "hash/maphash"

// recentMessages is how far apart two copies are sure to be known as such. Further apart, they may count as two messages.
const recentMessages = 200_000

// explained takes the place of a message's format once an acknowledgement has been found for it.
const explained = formats

// recent remembers the last messages. When now is full, it replaces before.
type recent struct {
	seed        maphash.Seed
	size        int
	now, before map[uint64]Format
}

func newRecent(size int) recent {
	return recent{maphash.MakeSeed(), size, map[uint64]Format{}, map[uint64]Format{}}
}

// key covers the content too, since an id that comes with another is a conflict, and has an outcome of its own.
func (r *recent) key(m Message) uint64 { return maphash.String(r.seed, m.ID) ^ uint64(m.Digest) }

func (r *recent) get(key uint64) (f Format, seen bool) {
	if f, seen = r.now[key]; !seen {
		f, seen = r.before[key]
	}
	return f, seen
}

func (r *recent) set(key uint64, f Format) {
	if len(r.now) >= r.size {
		clear(r.before)
		r.now, r.before = r.before, r.now
	}
	r.now[key] = f
}
