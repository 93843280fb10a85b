package broker

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
)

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

func TestParseAddresses_AsPeoplePasteThem(t *testing.T) {
	for pasted, want := range pastedBrokers {
		list, err := ParseAddresses([]string{pasted})
		got := fmt.Sprint(list.Addrs, list.TLS, list.SASL)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q gave %s, want %s", pasted, got, want)
		}
	}
}

func FuzzParseAddresses(f *testing.F) {
	for pasted := range pastedBrokers {
		f.Add(pasted)
	}
	f.Fuzz(func(t *testing.T, pasted string) {
		list, err := ParseAddresses([]string{pasted})
		if err != nil {
			return
		}
		for _, addr := range list.Addrs {
			if _, _, err := net.SplitHostPort(addr); err != nil {
				t.Fatal(err)
			}
		}
		if again, err := ParseAddresses(list.Addrs); err != nil || !slices.Equal(again.Addrs, list.Addrs) {
			t.Fatalf("%q came back as %q, %v", list.Addrs, again.Addrs, err)
		}
	})
}
