package telemetry

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// workMetrics are those that consumers and operations share, so that one rule covers both.
type workMetrics struct {
	attempts, abandoned, exhausted, deadLetters, duplicates *prometheus.CounterVec
	retries, completion, duration                           *prometheus.HistogramVec
}

func newWorkMetrics(m *metrics) *workMetrics {
	return &workMetrics{
		attempts:    m.counter("postroom_attempts_total", "Attempts, first or retry, that ended in success or failure.", "kind", "name", "attempt", "result"),
		abandoned:   m.counter("postroom_retries_abandoned_total", "Messages and operations that were retried and then given up.", "kind", "name"),
		exhausted:   m.counter("postroom_attempts_exhausted_total", "Messages and operations that reached their maximum of attempts.", "kind", "name"),
		deadLetters: m.counter("postroom_dead_letters_total", "Messages and operations that came to need a person.", "kind", "name", "reason"),
		duplicates:  m.counter("postroom_duplicates_total", "Repeated messages that were dropped, and stored results that were given again.", "kind", "name"),
		retries: m.histogram("postroom_retries", "Retries of each message or operation that succeeded or was given up.",
			[]float64{0, 1, 2, 3, 5, 10, 20}, "kind", "name"),
		completion: m.histogram("postroom_completion_seconds", "Time from enqueuing a message, or asking for an operation, to its success.",
			waitBuckets, "kind", "name"),
		duration: m.histogram("postroom_attempt_duration_seconds", "Time in one call of a handler or of an operation's target.", callBuckets, "kind", "name"),
	}
}

// work is the series of one consumer or operation.
type work struct {
	firstSuccess, firstFailure, retrySuccess, retryFailure prometheus.Counter
	abandoned, exhausted, duplicates                       prometheus.Counter
	deadLetters                                            reasonCounters
	retries, completion, duration                          prometheus.Observer
}

func (m *workMetrics) start(kind, name string, reasons []string) work {
	return work{
		firstSuccess: m.attempts.WithLabelValues(kind, name, "first", "success"),
		firstFailure: m.attempts.WithLabelValues(kind, name, "first", "failure"),
		retrySuccess: m.attempts.WithLabelValues(kind, name, "retry", "success"),
		retryFailure: m.attempts.WithLabelValues(kind, name, "retry", "failure"),
		abandoned:    m.abandoned.WithLabelValues(kind, name),
		exhausted:    m.exhausted.WithLabelValues(kind, name),
		duplicates:   m.duplicates.WithLabelValues(kind, name),
		deadLetters:  newReasonCounters(m.deadLetters, reasons, kind, name),
		retries:      m.retries.WithLabelValues(kind, name),
		completion:   m.completion.WithLabelValues(kind, name),
		duration:     m.duration.WithLabelValues(kind, name),
	}
}

func (w *work) succeeded(first bool, attempts int) {
	if first {
		w.firstSuccess.Inc()
	} else {
		w.retrySuccess.Inc()
	}
	w.retries.Observe(float64(max(attempts-1, 0)))
}

func (w *work) failed(attempt int) {
	if attempt <= 1 {
		w.firstFailure.Inc()
	} else {
		w.retryFailure.Inc()
	}
}

func (w *work) gaveUp(attempts int) {
	if attempts > 1 {
		w.abandoned.Inc()
	}
	if attempts > 0 {
		w.retries.Observe(float64(attempts - 1))
	}
}

func (w *work) took(start time.Time) { w.duration.Observe(seconds(time.Since(start))) }
