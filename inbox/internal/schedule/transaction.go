package schedule

import "slices"

// Unfinished returns the messages that are not done. It does not change msgs.
func Unfinished[M Message](msgs []M) []M {
	done := func(m M) bool { return m.Entry().Done }
	if !slices.ContainsFunc(msgs, done) {
		return msgs
	}
	return slices.DeleteFunc(slices.Clone(msgs), done)
}

// NextTransaction picks from a batch the messages that run together next. They are of one group, have distinct
// ids, and follow no message of their keys that is left out. If there are none, each key's first must be parked.
//
// blocked says that a message cannot run now. It is asked only about those that follow nothing left out.
// same says that two messages with one id are copies.
func NextTransaction[M Message](msgs []M, blocked func(M) bool, same func(a, b M) bool) (run []M) {
	var (
		stopped = map[KeyID]bool{}
		taken   = make(map[string]M, len(msgs))
	)
	for _, m := range msgs {
		e := m.Entry()
		if e.Done || stopped[e.Key] {
			continue
		}
		cannotRun := blocked(m)
		switch other, known := taken[e.ID]; {
		case known && other.Entry().Key == e.Key && same(other, m):
			// A copy holds nothing up. The next transaction finds it a duplicate.
		case known, cannotRun, len(run) > 0 && !fits(run[0].Entry(), len(run), e):
			stopped[e.Key] = true
		default:
			run, taken[e.ID] = append(run, m), m
		}
	}
	return run
}

// fits reports whether e may join the n messages that begin with first.
func fits(first *Entry, n int, e *Entry) bool {
	return first.Group.Admits(e.Group) && n < first.Group.Size && !first.Alone && !e.Alone
}
