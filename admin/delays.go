package admin

import (
	"fmt"
	"slices"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/text"
)

// The next steps for a part that is not running.
const (
	startRelay    = "Start `postroom relay`, or read its log if it is running."
	startConsumer = "Start the application, with Inbox.Run, or read its log if it is running."
	startWorker   = "Start the application, with Store.Run, or read its log if it is running."
)

func resumeStep(noun, name string) string {
	return "Run `postroom resume " + noun + " " + text.Quote(name) + " --why REASON`."
}

// delays returns what keeps these cases from going on, whatever a person decides: a pause, or no process to work them.
func (a *Admin) delays(tx *session.Tx, list ...Case) ([]Finding, error) {
	found := []Finding{}
	var asked [][2]string
	for _, c := range list {
		place := [2]string{state.Kind(c.Kind).Info().NamedBy, c.Name}
		if slices.Contains(asked, place) {
			continue
		}
		asked = append(asked, place)
		f, err := delayOf(tx, place[0], place[1])
		if err != nil {
			return found, err
		}
		if f = a.addressed(f); f.Text != "" && !slices.Contains(found, f) {
			found = append(found, f)
		}
	}
	return found, nil
}

// delayOf returns the zero Finding for a consumer, topic or operation that is at work.
func delayOf(tx *session.Tx, noun, name string) (Finding, error) {
	delay := func(check, fix, format string) (Finding, error) {
		return Finding{Check: check, Level: Warning, Name: name, Text: fmt.Sprintf(format, name), Fix: fix}, nil
	}
	switch noun {
	case "consumer":
		switch c, err := inboxadmin.ReadActivity(tx, name); {
		case err != nil:
			return Finding{}, err
		case c.Paused:
			return delay("paused", resumeStep(noun, name), "Consumer %s is paused, so none of its messages runs until it is resumed.")
		case !c.Running:
			return delay("consumer", startConsumer, "Consumer %s is not running, so none of its messages runs until it is.")
		}
	case "operation":
		switch o, err := onceadmin.ReadActivity(tx, name); {
		case err != nil:
			return Finding{}, err
		case !o.Running:
			return delay("operation", startWorker, "Operation %s has no worker, so its calls and hooks wait for one.")
		case o.Paused:
			return delay("outage", "Fix its target.", "Operation %s is paused after calls with an unknown outcome, until a probe gets an answer.")
		}
	case "topic":
		paused, err := relayadmin.Paused(tx, name)
		if err != nil {
			return Finding{}, err
		}
		switch relays, err := relayadmin.Relays(tx); {
		case err != nil:
			return Finding{}, err
		case paused:
			return delay("paused", resumeStep(noun, name), "Topic %s is paused, so none of its messages is published until it is resumed.")
		case len(relays) == 0 || relays[0].State != relayadmin.Active:
			return delay("relay", startRelay, "No relay is active, so nothing is published to topic %s until one is.")
		case relays[0].Fault != "":
			return delay("relay", "Run `postroom status`.", "The relay cannot work, so nothing is published to topic %s for now.")
		}
	}
	return Finding{}, nil
}
