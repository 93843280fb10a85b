//go:build realkafka

package neighbours

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
)

// javaTool runs one of Kafka's tools on the topic, and returns what it printed.
func (s *site) javaTool(input, class string, args ...string) string {
	ctx, cancel := context.WithTimeout(s.t.Context(), testenv.Patience)
	defer cancel()
	cmd := broker.Java(ctx, class, append(args, "--bootstrap-server", broker.Brokers()[0], "--topic", s.topic)...)
	cmd.Args = slices.Insert(cmd.Args, 1, "-Dfile.encoding=UTF-8")
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), s.t.Output()
	out, err := cmd.Output()
	testenv.Must(s.t, err)
	return string(out)
}

func TestJavasConsoleConsumerReadsTheRelay(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	codecs := []string{"none", "gzip", "snappy", "lz4", "zstd"}
	payload := strings.Repeat("é", 100_000) // several blocks of each codec
	for _, codec := range codecs {
		s.publish(kafkaio.PublisherConfig{Compression: codec},
			outbox.Message{ID: codec, Type: "order.placed", Key: []byte("k"), Payload: []byte(payload), Headers: map[string]string{"own": "ü"}},
			outbox.Message{ID: codec + "-tombstone", Key: []byte("k")})
	}
	out := s.javaTool("", "org.apache.kafka.tools.consumer.ConsoleConsumer", "--from-beginning", "--isolation-level", "read_committed",
		"--max-messages", fmt.Sprint(2*len(codecs)), "--property", "print.key=true", "--property", "print.headers=true")
	lines := slices.DeleteFunc(strings.Split(out, "\n"), func(line string) bool { return !strings.Contains(line, "\t") })
	if len(lines) != 2*len(codecs) {
		t.Fatalf("it printed %d records:\n%.2000s", len(lines), out)
	}
	check := func(line, value string, headers ...string) {
		printed, rest, _ := strings.Cut(line, "\t")
		if rest != "k\t"+value || slices.ContainsFunc(headers, func(h string) bool { return !slices.Contains(strings.Split(printed, ","), h) }) {
			t.Errorf("want headers %q and value %.10s in\n%.400s", headers, value, line)
		}
	}
	for i, codec := range codecs {
		check(lines[2*i], payload, "message_id:"+codec, "ce_id:"+codec, "ce_type:order.placed", "ce_specversion:1.0", "own:ü")
		check(lines[2*i+1], "null", "message_id:"+codec+"-tombstone")
	}
}

func TestKeyOrder_KeysStayWhereJavaPutThem(t *testing.T) {
	t.Parallel()
	s := newSite(t, 7)
	keys, messages := sampleKeys()
	class := "org.apache.kafka.tools.ConsoleProducer"
	if broker.Java(t.Context(), class, "--version").Run() != nil {
		class = "kafka.tools.ConsoleProducer" // before Kafka 4
	}
	s.javaTool(strings.Join(keys, "\tjava\n")+"\tjava\n", class, "--property", "parse.key=true")
	s.publish(kafkaio.PublisherConfig{}, messages...)
	s.expectKeysTogether(keys)
}
