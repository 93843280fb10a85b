package inboxstore

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestCause_GroupsWhatDiffersOnlyInParticulars(t *testing.T) {
	for _, c := range [][3]string{
		{"", `customer "One" of order ORD-1042 isn't known to accounts@example.com`, "customer … of order … isn't known to …"},
		{"net:dial", "dial tcp 10.0.0.7:443: refused\nstack", "[net:dial] dial tcp …: refused"},
		{"", `no price for "{\"name\":\"One\"}" today`, "no price for … today"},
		{"", "a\x1b[Kb\rc\u202ed", "a [Kb c d"},
		{"", "unexpected 'secret value", "unexpected …"},
	} {
		if got := Cause(c[0], c[1]); got != c[2] {
			t.Errorf("got %q, want %q", got, c[2])
		}
	}
}

func TestDigest_TellsNilFromEmpty(t *testing.T) {
	seen := map[int64]bool{}
	for _, key := range [][]byte{nil, {}, []byte("a")} {
		for _, payload := range [][]byte{nil, {}, []byte("a")} {
			seen[Digest(key, "", payload)] = true
			if Digest(key, "", payload)>>40 != Digest(key, "", nil)>>40 {
				t.Error("the payload changes the top bits")
			}
		}
	}
	if len(seen) != 9 {
		t.Errorf("%d digests for 9 messages", len(seen))
	}
}

// Rows in users' databases hold these hashes.
func TestHashes_NeverChange(t *testing.T) {
	if got := Digest([]byte("k"), "t", []byte("p")); got != 8103549714945603358 {
		t.Errorf("the digest is %d", got)
	}
	if got := KeyID("c", "t", []byte("k"), "m").String(); got != "084b9b52-8526-9441-7c8d-f47d2f57917c" {
		t.Errorf("the key id is %s", got)
	}
}

func FuzzName(f *testing.F) {
	f.Add("a", "a\x00")
	f.Add(strings.Repeat("é", 200)+"a", strings.Repeat("é", 200)+"b")
	f.Add("\xff", `\xff`)
	f.Add("0af76519-16cd-43dd-8448-eb211c80319c", "0AF76519-16cd-43dd-8448-eb211c80319c")
	f.Fuzz(func(t *testing.T, a, b string) {
		name, cause := Name(a), Cause("", a)
		if Name(name) != name || a != b && name != b && Name(b) != a && pack(name) == pack(Name(b)) {
			t.Fatalf("%q is stored as %q, and %q as %q", a, name, b, Name(b))
		}
		if !utf8.ValidString(cause) || strings.Contains(cause, "\x00") || len(cause) > maxCause {
			t.Fatalf("the cause of %q is %q", a, cause)
		}
	})
}
