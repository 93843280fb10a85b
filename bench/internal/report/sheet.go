// Package report holds the benchmark's results, and renders them as text, JSON, Markdown and a chart.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
)

// The rows, columns and notes that the chart, the sizing guide and the README read.
const (
	Postroom     = "Postroom"
	DefaultForm  = "Default form"
	PostroomPgx  = "Postroom on pgx"
	Released     = "Released build"
	DebeziumLoop = "Debezium and the tuned loop"
	Debezium     = "Debezium"
	HandWritten  = "Hand-written"
	TunedLoop    = "Tuned loop"
	PgxForm      = "Default form on pgx"
	ParkedForm   = "Parked followers released"
	SharedForm   = "Shared commit"
	BatchForm    = "Batch handler"
	LoneRelay    = "One outbox"
	Fleet        = "Fleet"
	RelayRunning = "Relay running"

	Rate              = "Messages/s"
	Operations        = "Operations/s"
	Pooled            = "Behind PgBouncer"
	RelayCPU          = "Relay CPU, µs each"
	PostgresCPU       = "PostgreSQL CPU, µs each"
	KafkaCPU          = "Kafka CPU, µs each"
	PeakMemory        = "Peak memory, MiB"
	MedianSlow        = "Median at 10/s, ms"
	MedianFast        = "Median at 1,000/s, ms"
	MedianOffered     = "Median at 500/s, ms"
	Drain             = "Drain, messages/s"
	SteadyRelayCPU    = "Relay CPU at 500/s, µs each"
	SteadyPostgresCPU = "PostgreSQL CPU at 500/s, µs each"
	GoCommits         = "From Go, commits/s"

	TableBytes  = "Bytes of Postroom's table and index for a waiting message"
	WALBytes    = "Bytes of WAL to enqueue and delete it"
	RecordBytes = "Bytes of its Kafka record"

	Outboxes        = "Outboxes"
	Databases       = "Databases"
	IdlePostgres    = "PostgreSQL under the idle fleet, % of a core"
	IdleCommits     = "Its commits a second"
	IdleWAL         = "Its WAL, kB/s"
	BusyConnections = "Most connections to a database, in the drain"
	BusyKafka       = "Most connections to Kafka, in the drain"
)

// IDBytes names the note on the size of one kind of id.
func IDBytes(kind string) string { return "Bytes stored for each " + kind + " id, with indexes" }

// A Figure is a cell of a table. One without a row is a note beneath it.
type Figure struct {
	Row    string  `json:"row,omitempty"`
	Column string  `json:"column"`
	Value  float64 `json:"value"`
}

// A Target is a figure, most often a ratio within one run, and its limit.
type Target struct {
	Name   string  `json:"name"`
	Value  float64 `json:"value"`
	Limit  float64 `json:"limit"`
	AtMost bool    `json:"at_most"`
	Met    bool    `json:"met"`
}

func (t Target) judged() Target {
	t.Met = t.AtMost && t.Value <= t.Limit || !t.AtMost && t.Value >= t.Limit
	return t
}

// A Sheet holds what one suite measured.
type Sheet struct {
	Figures []Figure `json:"figures"`
	Targets []Target `json:"targets"`
}

// Add records a cell.
func (s *Sheet) Add(row, column string, v float64) {
	s.Figures = append(s.Figures, Figure{row, column, v})
}

// Note records a figure that stands alone.
func (s *Sheet) Note(name string, v float64) { s.Add("", name, v) }

// AtLeast records a target that v must reach.
func (s *Sheet) AtLeast(name string, v, limit float64) {
	s.Targets = append(s.Targets, Target{Name: name, Value: v, Limit: limit}.judged())
}

// AtMost records a target that v must not pass.
func (s *Sheet) AtMost(name string, v, limit float64) {
	s.Targets = append(s.Targets, Target{Name: name, Value: v, Limit: limit, AtMost: true}.judged())
}

func (s *Sheet) lookup(row, column string) (float64, bool) {
	for _, f := range s.Figures {
		if f.Row == row && f.Column == column {
			return f.Value, true
		}
	}
	return 0, false
}

// Value returns a cell, or zero.
func (s *Sheet) Value(row, column string) float64 {
	v, _ := s.lookup(row, column)
	return v
}

// Median combines the runs of one suite. A target is the median of its ratios, not the ratio of medians.
func Median(runs []Sheet) Sheet {
	middle := func(of func(Sheet) float64) float64 {
		values := make([]float64, len(runs))
		for i, run := range runs {
			values[i] = of(run)
		}
		slices.Sort(values)
		return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	var all Sheet
	for i, f := range runs[0].Figures {
		all.Add(f.Row, f.Column, middle(func(s Sheet) float64 { return s.Figures[i].Value }))
	}
	for i, t := range runs[0].Targets {
		t.Value = middle(func(s Sheet) float64 { return s.Targets[i].Value })
		all.Targets = append(all.Targets, t.judged())
	}
	return all
}

// A Result is a suite's figures and where they came from, or why there are none.
type Result struct {
	Suite   string `json:"suite"`
	Title   string `json:"title"`
	Machine string `json:"machine"`
	Date    string `json:"date"`
	Runs    int    `json:"runs"`
	Seconds int    `json:"seconds"`
	Short   bool   `json:"short,omitempty"`
	Error   string `json:"error,omitempty"`
	Sheet
}

// WriteJSON writes results in the form that [Load] reads.
func WriteJSON(w io.Writer, results []Result) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", " ")
	return encoder.Encode(append([]Result{}, results...))
}

// Load reads saved results.
func Load(path string) (results []Result, err error) {
	content, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(content, &results)
	}
	if err != nil {
		return nil, fmt.Errorf("read the results in %s: %w", path, err)
	}
	return results, nil
}

// MergeInto adds a result to a file, in place of its suite's last one, and returns all that the file now holds.
func MergeInto(path string, result Result) ([]Result, error) {
	results, err := Load(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if i := slices.IndexFunc(results, func(r Result) bool { return r.Suite == result.Suite }); i >= 0 {
		results[i] = result
	} else {
		results = append(results, result)
	}
	f, err := os.Create(path + ".new")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(WriteJSON(f, results), f.Close()); err != nil {
		return nil, errors.Join(err, os.Remove(f.Name()))
	}
	return results, os.Rename(f.Name(), path)
}

func sheetOf(results []Result, suite string) *Sheet {
	for i := range results {
		if results[i].Suite == suite {
			return &results[i].Sheet
		}
	}
	return &Sheet{}
}
