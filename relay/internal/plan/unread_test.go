package plan

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func (s Spans) has(n int64) bool {
	return slices.ContainsFunc(s, func(r span) bool { return r.Lo <= n && n <= r.Hi })
}

func TestSpansAreSets(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	some := func() (seqs []int64) {
		for range random.IntN(40) {
			seqs = append(seqs, random.Int64N(40))
		}
		return seqs
	}
	for range 2000 {
		a, b := some(), some()
		sum, rest, fewer := spansOf(a).Plus(spansOf(b)), spansOf(a).minus(spansOf(b)), spansOf(a).coarsened(3)
		for n := range int64(40) {
			inA, inB := slices.Contains(a, n), slices.Contains(b, n)
			if sum.has(n) != (inA || inB) || rest.has(n) != (inA && !inB) || inA && !fewer.has(n) || len(fewer) > 3 {
				t.Fatalf("%v and %v: sum %v, difference %v, coarsened %v", a, b, sum, rest, fewer)
			}
		}
	}
}

// A model of the table with writers that commit late or roll back, and reads that are cut short.
func TestAtLeastOnce_UnreadModel(t *testing.T) {
	t.Parallel()
	first := testenv.Seed(t)
	for seed := first; seed < first+200; seed++ {
		random := rand.New(rand.NewPCG(seed, 0))
		u := NewUnread()
		u.maxHoles = 4 + random.IntN(20)
		var (
			last, began int64
			open        [5]struct {
				name string
				seqs []int64
			}
			visible, held []int64 // held were read and are not yet deleted
		)
		write := func(i int) {
			switch tx := &open[i]; {
			case tx.name == "":
				began++
				tx.name = strconv.FormatInt(began, 10)
			case random.IntN(2) == 0 || i == 0 && random.IntN(30) > 0: // the first is a long one
				last++
				tx.seqs = append(tx.seqs, last)
			default:
				if random.IntN(4) > 0 {
					visible = append(visible, tx.seqs...)
				}
				tx.name, tx.seqs = "", nil
			}
		}
		read := func(limit int, busy bool) {
			next, look := u.Next(busy && random.IntN(20) == 0), !busy || random.IntN(2) == 0
			var writers []string
			for _, tx := range open {
				if tx.name != "" {
					writers = append(writers, tx.name)
				}
			}
			for busy && random.IntN(2) == 0 { // between the look at the locks and the read's snapshot
				write(random.IntN(len(open)))
			}
			slices.Sort(visible)
			for _, n := range visible {
				if next.has(n) == slices.Contains(held, n) {
					t.Fatalf("seed %d: row %d is passed over or read twice by %v", seed, n, next)
				}
			}
			found := slices.DeleteFunc(slices.Clone(visible), func(n int64) bool { return !next.has(n) })
			complete := len(found) < limit
			found = found[:min(len(found), limit)]
			if look {
				u.SetWriters(writers)
			}
			if u.Found(spansOf(found), complete) || len(u.open) > u.maxHoles {
				t.Fatalf("seed %d: an unexpected row, or %d ranges", seed, len(u.open))
			}
			held = append(held, found...)
		}
		for range 600 {
			switch n := random.IntN(10); {
			case n < 7:
				write(random.IntN(len(open)))
			case n < 9:
				read(1+random.IntN(6), true)
			default:
				random.Shuffle(len(held), func(i, j int) { held[i], held[j] = held[j], held[i] })
				gone := held[random.IntN(len(held)+1):]
				visible = slices.DeleteFunc(visible, func(n int64) bool { return slices.Contains(gone, n) })
				u.Removed(spansOf(gone))
				held = held[:len(held)-len(gone)]
			}
		}
		clear(open[:])
		read(1000, false)
		if read(1000, false); u.Holes() > 0 {
			t.Fatalf("seed %d: with no writer left, the holes %v stay", seed, u.open)
		}
	}
}
