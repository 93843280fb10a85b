package inboxadmin

import (
	"github.com/lib/pq"

	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire/tag"
)

// A Member is a message of a conversation.
type Member struct {
	ID           string
	Conversation tag.Tag
}

const conversationSQL = `
SELECT postroom.inbox_unpack(id) AS id, conversation
FROM (SELECT id, conversation, handled_at FROM postroom.inbox WHERE conversation = ANY ($1::bigint[]) LIMIT $2) i ORDER BY handled_at`

// InConversations returns up to limit claims whose messages had one of these correlation ids.
// It reads every claim if the index inbox_conversation is missing.
func InConversations(tx *session.Tx, ids []string, limit int) ([]Member, error) {
	return session.All[Member](tx, conversationSQL, pq.Int64Array(tag.Conversations(ids)), limit)
}

const conversationsIndexedSQL = `SELECT true FROM pg_index WHERE indexrelid = to_regclass('postroom.inbox_conversation') AND indisvalid`

// ConversationsIndexed reports whether [InConversations] has its index.
func ConversationsIndexed(tx *session.Tx) (bool, error) {
	found, err := session.All[bool](tx, conversationsIndexedSQL)
	return len(found) > 0, err
}
