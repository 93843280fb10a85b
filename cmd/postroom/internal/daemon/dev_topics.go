package daemon

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/kafkaio"
)

const (
	maxDevPartitions = 100
	// maxProjectFiles ends the search in a home folder. Topics that it misses are created on first use.
	maxProjectFiles = 50_000
)

func parseTopics(values []string) (topics []kafkaio.TopicSpec, err error) {
	for _, value := range values {
		name, count, counted := strings.Cut(value, ":")
		if err := wire.CheckTopic(name); err != nil {
			return nil, fmt.Errorf("--topic: %w", err)
		}
		partitions, _ := strconv.Atoi(count) // what is no number is out of range
		if counted && (partitions < 1 || partitions > maxDevPartitions) {
			return nil, fmt.Errorf("--topic is %q; use NAME or NAME:PARTITIONS, with 1 to %d partitions", value, maxDevPartitions)
		}
		topics = append(topics, kafkaio.TopicSpec{Name: name, Partitions: partitions})
	}
	return topics, nil
}

// contractTopics returns the topics in the generator's contracts under project.
func contractTopics(project fs.FS, log *slog.Logger) (topics []string) {
	seen := 0
	_ = fs.WalkDir(project, ".", func(path string, entry fs.DirEntry, _ error) error {
		if seen++; entry == nil || seen > maxProjectFiles {
			return fs.SkipAll
		}
		name := entry.Name()
		if entry.IsDir() && path != "." && (name[0] == '.' || slices.Contains([]string{"vendor", "node_modules", "testdata"}, name)) {
			return fs.SkipDir
		}
		if name != "outbox_contract.json" || !entry.Type().IsRegular() {
			return nil
		}
		var contract struct{ Events []struct{ Topic string } }
		text, err := fs.ReadFile(project, path)
		if err == nil {
			err = json.Unmarshal(text, &contract)
		}
		if err != nil {
			log.Warn("cannot read a contract; its topics are created on first use", "file", path, "error", err)
		}
		for _, event := range contract.Events {
			topics = append(topics, event.Topic)
		}
		return nil
	})
	return topics
}
