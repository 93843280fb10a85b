package operator

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestAccounted_VerifyExitsByItsVerdictAndItsReplayWorksAsPrinted(t *testing.T) {
	t.Parallel()
	r := rig.New(t, time.Hour)
	sh := operatorShell(t, r)
	sh.Run(2, "give the --topic", "verify")
	sh.Run(2, "give --brokers", "verify", "--topic", r.Topic)
	sh = sh.With(map[string]string{"POSTROOM_BROKERS": strings.Join(testenv.Brokers(t), ",")})
	sh.Run(2, "neither --to nor --json", "verify", "--every", "1m", "--json")
	sh.Run(2, "at least as far as its interval", "verify", "--every", "1h", "--from", "1m")

	r.StartRelay()
	r.Send("m1", "a", "one")
	r.Await(0, "outbox")
	sh.Run(3, "has a consumer of the topic", "verify", "--topic", r.Topic)
	stop := r.StartConsumer(rig.Consumer, inbox.Config{})
	r.Await(1, "inbox_position WHERE next_offset = 1")
	stop()
	r.Send("m2", "a", "two")
	r.Await(0, "outbox")
	r.Do(`UPDATE postroom.inbox_position SET next_offset = 2`)

	out := sh.Run(1, "m2 (partition 0, offset 1)", "verify", "--topic", r.Topic, "--from", "1d")
	t.Log(out)
	var replay []string
	for _, word := range regexp.MustCompile(`'[^']*'|\S+`).FindAllString(regexp.MustCompile(`replay start .*`).FindString(out), -1) {
		replay = append(replay, strings.Trim(word, "'"))
	}
	r.StartConsumer(rig.Consumer, inbox.Config{})
	sh.Run(0, "handled 1 message", append(replay, "--wait")...)
	if v := decode[admin.Verification](t, sh.Run(0, "", "verify", "--topic", r.Topic, "--json")); v.Verdict != admin.Accounted || v.Consumers[0].Applied != 2 {
		t.Errorf("after the replay: %+v", v)
	}
}
