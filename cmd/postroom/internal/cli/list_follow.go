package cli

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
)

const (
	// The file is read by its path at this interval, which sees a rename or a swapped symlink as well as a write.
	fileInterval = 500 * time.Millisecond
	// A change counts once it has been read so many times in a row. A file that is cut between two
	// lines looks like one from which entries were removed, and one cut within a new line like one saved without a last
	// line break, so those must last longer.
	readsToSettle, readsToRemove = 2, 10
)

// Follow calls apply with the entries whenever the file has changed, until ctx ends. A file that is wrong, or that
// apply refuses, changes nothing and is logged once. refused hears each verdict.
func (l *List) Follow(ctx context.Context, apply func([]Entry) error, refused func(bool)) {
	if l.flags.File == "" {
		return
	}
	for f := (&follower{List: l, apply: apply, refused: refused, seen: l.content, judged: true}); wait.Sleep(ctx, fileInterval); {
		f.look()
	}
}

type follower struct {
	*List
	apply   func([]Entry) error
	refused func(bool)

	// seen and failure are what the last reads gave, and reads counts those.
	seen, failure string
	reads         int
	judged        bool
	// told is the refusal that is in the log, or empty.
	told string
}

func (f *follower) look() {
	content, err := f.read()
	failure := ""
	if err != nil {
		failure = err.Error()
	}
	if content != f.seen || failure != f.failure {
		f.seen, f.failure, f.reads, f.judged = content, failure, 0, false
	}
	if f.reads++; f.judged || f.reads < readsToSettle {
		return
	}
	if err == nil {
		err = f.checkWhole(content)
	}
	if err == nil && f.reads < readsToRemove && f.mayBeCut(content) {
		return
	}
	count := 0
	if err == nil {
		err = f.load(content, func(entries []Entry) error {
			count = len(entries)
			return f.apply(entries)
		})
	}
	f.judged = true
	switch {
	case err == nil:
		f.told = ""
		f.log.Info("the database file was read again", "file", f.flags.File, "entries", count)
	case err.Error() != f.told:
		f.told = err.Error()
		f.log.Error("the database file is refused, and the databases in use stay as they were", "error", err)
	}
	f.refused(err != nil)
}

// mayBeCut reports whether content is a list that lacks an entry in use, or the last line break that the file had.
func (f *follower) mayBeCut(content string) bool {
	entries := parseFile(content, f.flags.File, f.flags.Schema)
	if len(entries) == 0 || checkEntries(entries) != nil {
		return false
	}
	names := namesOf(entries)
	for name := range f.namesInForce {
		if !names[name] {
			return true
		}
	}
	return strings.HasSuffix(f.content, "\n") && !strings.HasSuffix(content, "\n")
}

var endMark = regexp.MustCompile(`(?i)(^|[\r\n])[ \t]*#[ \t]*end\s*$`)

// checkWhole refuses what shows itself to be a part of a file, although it may be a valid list.
func (f *follower) checkWhole(content string) error {
	if endMark.MatchString(f.content) && !endMark.MatchString(content) {
		return fmt.Errorf("%s seems half-written: its last line is no longer \"# end\"", f.flags.File)
	}
	lines := lineBreak.Split(content, -1)
	last, before := lines[len(lines)-1], lineBreak.Split(f.content, -1)
	if last != "" && !slices.Contains(before, last) && slices.ContainsFunc(before, func(line string) bool { return strings.HasPrefix(line, last) }) {
		return fmt.Errorf("%s:%d: the file seems half-written: it ends within a line that it had before; if that is meant, end the line", f.flags.File, len(lines))
	}
	return nil
}
