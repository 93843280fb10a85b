package inboxadmin

import (
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/tag"
)

const conversationSQL = `
SELECT postroom.inbox_unpack(id) FROM (SELECT id, handled_at FROM postroom.inbox WHERE conversation = $1 LIMIT $2) i ORDER BY handled_at`

// InConversation returns the ids of up to limit claims whose messages had this correlation id.
// It reads every claim if the index inbox_conversation is missing.
func InConversation(tx *session.Tx, id string, limit int) ([]string, error) {
	return session.All[string](tx, conversationSQL, int64(tag.Conversation(id)), limit)
}

const conversationsIndexedSQL = `SELECT true FROM pg_index WHERE indexrelid = to_regclass('postroom.inbox_conversation') AND indisvalid`

// ConversationsIndexed reports whether [InConversation] has its index.
func ConversationsIndexed(tx *session.Tx) (bool, error) {
	found, err := session.All[bool](tx, conversationsIndexedSQL)
	return len(found) > 0, err
}
