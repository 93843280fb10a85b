package telemetry

import (
	"maps"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/postroom/postroom/retry"
)

// budgets reads each balance when it is scraped, since time alone refills it.
type budgets struct {
	remaining, burst *prometheus.Desc
	limit            int

	mu     sync.RWMutex
	byName map[string]*retry.Budget
}

func newBudgets(m *metrics) *budgets {
	return keep(m, &budgets{
		remaining: prometheus.NewDesc("postroom_budget_remaining_retries", "Retries that a budget allows now.", []string{"budget"}, nil),
		burst:     prometheus.NewDesc("postroom_budget_burst_retries", "The most retries that a budget can save up.", []string{"budget"}, nil),
		limit:     m.maxNames, byName: map[string]*retry.Budget{},
	})
}

// add keeps the latest budget of each name. Balances cannot be added up, so names past the limit are left out.
func (b *budgets) add(budget *retry.Budget) {
	if budget == nil {
		return
	}
	name := budget.Name()
	b.mu.RLock()
	known := b.byName[name]
	b.mu.RUnlock()
	if known == budget {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if known != nil || len(b.byName) < b.limit {
		b.byName[name] = budget
	}
}

func (b *budgets) Describe(ch chan<- *prometheus.Desc) {
	ch <- b.remaining
	ch <- b.burst
}

func (b *budgets) Collect(ch chan<- prometheus.Metric) {
	b.mu.RLock()
	all := maps.Clone(b.byName)
	b.mu.RUnlock()
	for name, budget := range all {
		balance, burst := budget.Remaining()
		ch <- prometheus.MustNewConstMetric(b.remaining, prometheus.GaugeValue, max(balance, 0), label(name))
		ch <- prometheus.MustNewConstMetric(b.burst, prometheus.GaugeValue, burst, label(name))
	}
}
