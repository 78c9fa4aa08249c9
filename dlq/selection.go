package dlq

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// hashSelection identifies a selection, so that its progress can be found again. The hash is
// part of the stored format: a new field must leave it alone while that field is unset.
func hashSelection(topic string, m *matcher, r Replay) string {
	selection := struct {
		Topic         string  `json:"topic"`
		Reason        string  `json:"reason,omitempty"`
		Error         string  `json:"error,omitempty"`
		Source        string  `json:"source,omitempty"`
		UnknownSource bool    `json:"unknown_source,omitempty"`
		Key           []byte  `json:"key,omitzero"`
		Since         string  `json:"since,omitempty"`
		Until         string  `json:"until,omitempty"`
		Partitions    []int32 `json:"partitions,omitempty"`
		FromOffset    int64   `json:"from_offset,omitempty"`
		BeforeOffset  int64   `json:"before_offset,omitempty"`
		To            string  `json:"to,omitempty"`
		File          string  `json:"file,omitempty"`
		ToMQTT        string  `json:"to_mqtt,omitempty"`
		Value         string  `json:"value,omitempty"`
		Decodes       bool    `json:"decodes,omitempty"`
	}{
		topic, m.Reason, m.Error, m.Source, m.UnknownSource, m.Key, m.Since.canonical(), m.Until.canonical(),
		m.Partitions, m.FromOffset, m.BeforeOffset, r.To, "", r.ToMQTT, m.Value, m.decodes,
	}
	if r.From != nil {
		selection.File = r.From.digest()
	}
	sum := sha256.Sum256(marshal(selection))
	return hex.EncodeToString(sum[:8])
}

// marshal is for values that cannot fail to encode. It leaves <, > and & readable.
func marshal(v any) []byte {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v)
	return bytes.TrimSuffix(b.Bytes(), []byte("\n"))
}
