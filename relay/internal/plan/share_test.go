package plan_test

import (
	"slices"
	"testing"

	"github.com/postroom/postroom/relay/internal/plan"
)

func TestShare(t *testing.T) {
	const budget = 40 << 20
	for _, c := range []struct {
		name         string
		others, want int
	}{
		{"alone", 0, budget / 2},
		{"beside one that is stuck", budget / 2, budget / 4},
		{"the budget is overdrawn", 2 * budget, plan.LeastShare},
	} {
		if got := plan.Share(budget, c.others); got != c.want {
			t.Errorf("%s: the share is %d, want %d", c.name, got, c.want)
		}
	}
}

func TestCompetingPlannersComeToEqualShares(t *testing.T) {
	const budget = 40 << 20
	var held [50]int
	all := 0
	for range 1000 {
		for i, was := range held {
			held[i] = plan.Share(budget, all-was)
			all += held[i] - was
		}
	}
	if least, most := slices.Min(held[:]), slices.Max(held[:]); most > least*11/10 || all > budget {
		t.Errorf("the shares are from %d to %d, and %d in all", least, most, all)
	}
}

func TestStuckPlannersKeepToTheBudget(t *testing.T) {
	const budget = 40 << 20
	held := 0
	for n := 1; n <= 500; n++ {
		if held += plan.Share(budget, held); held > budget+n*plan.LeastShare {
			t.Fatalf("%d planners that got stuck in turn hold %d bytes", n, held)
		}
	}
}
