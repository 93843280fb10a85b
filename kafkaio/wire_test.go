package kafkaio

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func FuzzFetchResponse(f *testing.F) {
	for version := range int16(8) {
		res := kmsg.FetchResponse{Version: 4 + version, Topics: []kmsg.FetchResponseTopic{{
			Topic: "t", Partitions: []kmsg.FetchResponseTopicPartition{{
				Partition: 1, RecordBatches: []byte("batches"),
				AbortedTransactions: []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 1, FirstOffset: 2}},
			}},
		}}}
		f.Add(res.AppendTo(nil), uint8(version))
	}
	f.Fuzz(func(t *testing.T, data []byte, version uint8) {
		var res fetchResponse
		_ = res.read(wireReaderOf(data), 4+int16(version%8))
		held := 0
		for _, part := range res.parts {
			held += 1 + len(part.batches) + len(part.aborted)
		}
		if held > len(data) {
			t.Fatalf("%d bytes became %d", len(data), held)
		}
	})
}

func FuzzGroupMetadata(f *testing.F) {
	f.Add(encodeSubscription([]string{"a", "b"}))
	f.Add(encodeAssignment([]topicPartition{{"a", 0}, {"a", 2}, {"b", 1}}))
	f.Add((&kmsg.ConsumerMemberMetadata{Version: 3, Topics: []string{"a"}, UserData: []byte("x"), Generation: 4}).AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		if topics, err := decodeSubscription(data); err == nil {
			if again, err := decodeSubscription(encodeSubscription(topics)); err != nil || !slices.Equal(again, topics) {
				t.Fatalf("%q came back as %q, %v", topics, again, err)
			}
		}
		if partitions, _, err := decodeAssignment(data); err == nil {
			if again, pins, err := decodeAssignment(encodeAssignment(partitions)); err != nil || !pins || !slices.Equal(again, partitions) {
				t.Fatalf("%v came back as %v, %v", partitions, again, err)
			}
		}
	})
}

func TestShare_SpreadsSmallTopicsAndHeedsSubscriptions(t *testing.T) {
	got := share(
		map[string][]string{"m1": {"a", "b", "missing"}, "m2": {"a", "b", "c"}, "m3": nil},
		map[string]int{"a": 1, "b": 1, "c": 2},
	)
	if want := "map[m1:[a/0] m2:[b/0 c/0 c/1] m3:[]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

var pastedBrokers = map[string]string{
	"a:1":                                "[a:1] false false",
	" a, b:2 ;c:3\n":                     "[a:9092 b:2 c:3] false false",
	`["a:1", "b:2"]`:                     "[a:1 b:2] false false",
	"bootstrap.servers=a:1,b:2":          "[a:1 b:2] false false",
	"PLAINTEXT://kafka_1:1/":             "[kafka_1:1] false false",
	"SASL_SSL://a.example:1,b.example:2": "[a.example:1 b.example:2] true true",
	"kafka+ssl://a:1":                    "[a:1] true false",
	"[::1]:1,[::1],::1":                  "[[::1]:1 [::1]:9092 [::1]:9092] false false",
	"":                                   "no brokers",
	"a:1,b:0":                            "address 2 is not host:port",
	"a:hunter2":                          "address 1 is not host:port",
	"a:1/hunter2":                        "address 1 is not host:port",
	":1":                                 "address 1 is not host:port",
	"https://a":                          "unknown scheme",
	"kafka://me:hunter2@a:1":             "holds credentials",
	"SSL://a:1,PLAINTEXT://a:2":          "mix TLS",
}

func TestParseBrokers_AsPeoplePasteThem(t *testing.T) {
	for pasted, want := range pastedBrokers {
		list, err := parseBrokers([]string{pasted})
		got := fmt.Sprint(list.addrs, list.tls, list.sasl)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q gave %s, want %s", pasted, got, want)
		}
	}
}

func FuzzParseBrokers(f *testing.F) {
	for pasted := range pastedBrokers {
		f.Add(pasted)
	}
	f.Fuzz(func(t *testing.T, pasted string) {
		list, err := parseBrokers([]string{pasted})
		if err != nil {
			return
		}
		for _, addr := range list.addrs {
			if _, _, err := net.SplitHostPort(addr); err != nil {
				t.Fatal(err)
			}
		}
		if again, err := parseBrokers(list.addrs); err != nil || !slices.Equal(again.addrs, list.addrs) {
			t.Fatalf("%q came back as %q, %v", list.addrs, again.addrs, err)
		}
	})
}
