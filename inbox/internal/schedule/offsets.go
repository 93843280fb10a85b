package schedule

// offsets finds the end of the finished prefix of a partition, whose messages finish in any order.
// It holds no message, so one slow message does not keep the later ones in memory.
type offsets struct {
	fetches []*fetch
	// tracked counts the messages in fetches.
	tracked int
	// Invariant EffectOnce: every message before next is done. It is -1 until something has been fetched.
	next int64
}

// A fetch records which messages of one fetch are done.
type fetch struct {
	offsets []int64
	done    []bool
	first   int // the first that is not done
	next    int64
}

// add tracks a fetch of n messages that ends before next. The caller fills in their offsets.
func (o *offsets) add(n int, next int64) *fetch {
	if last := len(o.fetches) - 1; n == 0 && last >= 0 {
		o.fetches[last].next = next
		return o.fetches[last]
	}
	f := &fetch{offsets: make([]int64, n), done: make([]bool, n), next: next}
	o.fetches, o.tracked = append(o.fetches, f), o.tracked+n
	return f
}

func (o *offsets) advance() {
	for len(o.fetches) > 0 {
		f := o.fetches[0]
		for f.first < len(f.offsets) && f.done[f.first] {
			f.first++
		}
		if f.first < len(f.offsets) {
			o.next = max(o.next, f.offsets[f.first])
			return
		}
		o.next, o.tracked = max(o.next, f.next), o.tracked-len(f.offsets)
		o.fetches[0], o.fetches = nil, o.fetches[1:]
	}
}
