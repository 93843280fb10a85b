package plan_test

import (
	"testing"

	"github.com/postroom/postroom/relay/internal/plan"
)

func TestShare(t *testing.T) {
	const budget = 40 << 20
	for _, c := range []struct {
		name                 string
		others, behind, want int
	}{
		{"alone", 0, 1, budget / 2},
		{"nobody is behind", 0, 0, budget / 2},
		{"among fifty", budget / 2, 50, budget / 50},
		{"beside one that is stuck", budget / 2, 2, budget / 4},
		{"among thousands", 0, 5000, plan.LeastShare},
		{"the budget is overdrawn", 2 * budget, 2, plan.LeastShare},
	} {
		if got := plan.Share(budget, c.others, c.behind); got != c.want {
			t.Errorf("%s: the share is %d, want %d", c.name, got, c.want)
		}
	}
}

func TestStuckPlannersKeepToTheBudget(t *testing.T) {
	const budget = 40 << 20
	held := 0
	for n := 1; n <= 500; n++ {
		if held += plan.Share(budget, held, n); held > budget+n*plan.LeastShare {
			t.Fatalf("%d planners that got stuck in turn hold %d bytes", n, held)
		}
	}
}
