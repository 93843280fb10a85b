package console

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postroom/postroom/admin"
)

// A survey is one question to many outboxes, whose answers all viewers share. The reading outlasts the request that
// began it, so a fleet that is too large for one request is still read whole. Nothing is read while nobody looks.
type survey struct {
	readings map[*admin.Admin]*reading
	usedAt   time.Time
}

// A reading is an outbox's last answer to a survey.
type reading struct {
	value any
	err   error
	// at is zero until there is an answer, and took is how long one with a value took.
	at   time.Time
	took time.Duration
	// round is closed when the round that is asking it ends. It is nil if none is.
	round chan struct{}
}

type surveys struct {
	mu    sync.Mutex
	byKey map[string]*survey
}

const (
	// At maxSurveys, the one that has gone unused for longest is forgotten.
	maxSurveys = 16
	// An answer is used for as long as all of them together took, so that a survey has about one query running.
	minRest, maxRest = 4 * time.Second, time.Minute
	// An answer that is this much overdue is no answer.
	maxOverdue = 30 * time.Second
	// A page that has an answer from each outbox waits only refreshWait for newer ones.
	refreshWait = time.Second
	maxRound    = 5 * time.Minute
)

// gatherShared is [gather] for a page that is drawn often. Of many outboxes it takes the answers that it has
// under key, which must stand for all that ask depends on. The caller must not change them.
func gatherShared[T any](r *request, s scope, key string, ask func(context.Context, *admin.Admin) (T, error)) ([]answer[T], error) {
	if !s.many() {
		return gather(r, s, ask)
	}
	all := &r.h.surveys
	question := func(ctx context.Context, a *admin.Admin) (any, error) { return ask(ctx, a) }
	sv, rounds, whole := all.refresh(key, r.fleet.members, s.members, r.h.readTime(), question)
	patience := r.h.patience()
	if whole {
		patience = min(patience, refreshWait)
	}
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	for _, round := range rounds {
		select {
		case <-round:
		case <-ctx.Done():
		}
	}

	answers := make([]admin.Answer[T], len(s.members))
	for i, last := range all.answers(sv, s.members) {
		answers[i].Admin, answers[i].Err = s.members[i], last.err
		answers[i].Value, _ = last.value.(T)
		if last.at.IsZero() {
			answers[i].Err, r.following = errUnread, true
		} else if last.err == nil && (r.asOf.IsZero() || last.at.Before(r.asOf)) {
			r.asOf = last.at
		}
	}
	return sift(r, s, answers)
}

// patience is how long a page waits for what goes on without it. A live one that takes longer says that it is out of date.
func (h *handler) patience() time.Duration { return h.cfg.Timeout / 4 }

func (sv *survey) rest() (rest time.Duration) {
	for _, last := range sv.readings {
		rest += last.took
	}
	return min(max(rest, minRest), maxRest)
}

func (all *surveys) use(key string) *survey {
	if all.byKey == nil {
		all.byKey = map[string]*survey{}
	}
	if all.byKey[key] == nil {
		if len(all.byKey) >= maxSurveys {
			delete(all.byKey, slices.MinFunc(sortedKeys(all.byKey), func(a, b string) int { return all.byKey[a].usedAt.Compare(all.byKey[b].usedAt) }))
		}
		all.byKey[key] = &survey{readings: map[*admin.Admin]*reading{}}
	}
	all.byKey[key].usedAt = time.Now()
	return all.byKey[key]
}

// refresh begins to ask those of members whose answers are due. It returns the rounds that are asking any of them,
// and whether each has an answer meanwhile.
func (all *surveys) refresh(key string, fleet, members []*admin.Admin, timeout time.Duration, ask func(context.Context, *admin.Admin) (any, error)) (sv *survey, rounds []chan struct{}, whole bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	sv, whole = all.use(key), true
	listed := map[*admin.Admin]bool{}
	for _, a := range fleet {
		listed[a] = true
	}
	maps.DeleteFunc(sv.readings, func(a *admin.Admin, _ *reading) bool { return !listed[a] })

	var (
		due   []*admin.Admin
		asked = map[*admin.Admin]*reading{}
		round = make(chan struct{})
		rest  = sv.rest()
	)
	for _, a := range members {
		last := sv.readings[a]
		if last == nil {
			last = new(reading)
			sv.readings[a] = last
		}
		if time.Since(last.at) > rest+maxOverdue {
			last.value, last.err, last.at, whole = nil, nil, time.Time{}, false
		}
		if last.round == nil && time.Since(last.at) > rest {
			due, asked[a], last.round = append(due, a), last, round
		}
		if last.round != nil && !slices.Contains(rounds, last.round) {
			rounds = append(rounds, last.round)
		}
	}
	if len(due) > 0 {
		go all.ask(round, due, asked, timeout, ask)
	}
	return sv, rounds, whole
}

// ask takes in each value as it comes, so that an outbox that hangs delays no other's.
func (all *surveys) ask(round chan struct{}, due []*admin.Admin, asked map[*admin.Admin]*reading, timeout time.Duration, ask func(context.Context, *admin.Admin) (any, error)) {
	defer close(round)
	ctx, cancel := context.WithTimeout(context.Background(), maxRound)
	defer cancel()
	keep := func(a *admin.Admin, got reading) {
		all.mu.Lock()
		defer all.mu.Unlock()
		if got.at = time.Now(); asked[a].round == round {
			*asked[a] = got
		}
	}
	for _, a := range admin.Ask(ctx, due, admin.AskConfig{Timeout: timeout}, func(ctx context.Context, a *admin.Admin) (none struct{}, _ error) {
		start := time.Now()
		value, err := ask(ctx, a)
		if err == nil {
			keep(a, reading{value: value, took: time.Since(start)})
		} else {
			keep(a, reading{err: err})
		}
		return none, err
	}) {
		if a.Err != nil { // its database is down, so it was not asked
			keep(a.Admin, reading{err: a.Err})
		}
	}
}

func (all *surveys) answers(sv *survey, members []*admin.Admin) []reading {
	all.mu.Lock()
	defer all.mu.Unlock()
	found := make([]reading, len(members))
	for i, a := range members {
		if last := sv.readings[a]; last != nil {
			found[i] = *last
		}
	}
	return found
}

// forget has an outbox asked afresh, after a change. An answer that is on its way is dropped.
func (all *surveys) forget(a *admin.Admin) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, sv := range all.byKey {
		delete(sv.readings, a)
	}
}
