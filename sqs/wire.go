package sqs

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/aloestream/aloe/alo"
)

const (
	noKeyGroup = "aloe-no-key" // the group of a message without a key
	maxDelay   = 15 * time.Minute
)

var (
	legalGroup   = regexp.MustCompile(`^[!-~]{1,128}$`)
	legalName    = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	reservedName = regexp.MustCompile(`(?i)^(aws|amazon)\.`)
	legalType    = regexp.MustCompile(`^((String|Number|Binary)(\.[ -~]{1,249})?)?$`)
)

// isText reports whether SQS takes b as a body or a String: it is not empty, and has only the characters of XML.
func isText(b []byte) bool {
	return len(b) > 0 && utf8.Valid(b) && !bytes.ContainsFunc(b, func(r rune) bool {
		return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF
	})
}

func defaultType(value []byte) string {
	if isText(value) {
		return "String"
	}
	return "Binary"
}

func isBinary(a Attribute) bool {
	return strings.HasPrefix(cmp.Or(a.Type, defaultType(a.Value)), "Binary")
}

// allowed reports whether SQS takes an attribute as it is.
func allowed(a Attribute) bool {
	return len(a.Name) <= 256 && legalName.MatchString(a.Name) && !reservedName.MatchString(a.Name) &&
		legalType.MatchString(a.Type) && len(a.Value) > 0 && (isBinary(a) || isText(a.Value))
}

func keyOfGroup(group string) []byte {
	if group == "" || group == noKeyGroup {
		return nil
	}
	return []byte(group)
}

// fifoGroup returns the group that m keeps its order in, or "" if it is for a standard queue.
func (m *Message) fifoGroup() string {
	switch {
	case !strings.HasSuffix(m.Queue, ".fifo"):
		return ""
	case m.GroupID != "":
		return m.GroupID
	case m.Key == nil:
		return noKeyGroup
	case legalGroup.Match(m.Key):
		return string(m.Key)
	}
	return fmt.Sprintf("%x", sha256.Sum256(m.Key))
}

// encode returns m as SQS takes it, and the size that SQS counts. A moved message keeps the order of its
// attributes, is never taken for a duplicate, and is compressed if it would not fit otherwise.
func (m *Message) encode(q queue, moved bool, propagated []alo.Header) (e types.SendMessageBatchRequestEntry, size int, err error) {
	if m.Delay < 0 || m.Delay > maxDelay || m.Delay > 0 && q.fifo {
		return e, 0, refusal(ErrRefused, "its delay is %v; a standard queue allows up to %v, and a FIFO queue none", m.Delay, maxDelay)
	}
	group := cmp.Or(m.fifoGroup(), m.GroupID)
	e.MessageGroupId, e.DelaySeconds = optional(group), seconds(m.Delay)
	if q.fifo {
		if e.MessageDeduplicationId = optional(m.DeduplicationID); m.DeduplicationID == "" && (moved || !q.deduplicates) {
			e.MessageDeduplicationId = new(rand.Text())
		}
	}
	if trace := m.System["AWSTraceHeader"]; trace != "" {
		e.MessageSystemAttributes = map[string]types.MessageSystemAttributeValue{"AWSTraceHeader": {DataType: new("String"), StringValue: &trace}}
	}
	c := content{Key: m.Key, Body: m.Body, Attributes: withHeaders(m.Attributes, propagated)}
	if len(m.Key) > 0 && bytes.Equal(m.Key, keyOfGroup(group)) {
		c.Key = nil
	}
	body, attributes := seal(c, moved)
	if size = fill(&e, body, attributes); moved && size > q.maxBytes {
		if body, attributes, ok := pack(c); ok {
			size = fill(&e, body, attributes)
		}
	}
	// The limit of a queue may have been raised since it was read, so below the largest SQS is asked.
	if size > max(q.maxBytes, maxBytes) {
		return e, 0, refusal(ErrTooLarge, "it takes %d bytes, and the queue %q allows %d", size, q.name, q.maxBytes)
	}
	return e, size, nil
}

// fill gives an entry its body and attributes, and returns their size.
func fill(e *types.SendMessageBatchRequestEntry, body []byte, attributes []Attribute) int {
	e.MessageBody, e.MessageAttributes = new(string(body)), nil
	if len(attributes) > 0 {
		e.MessageAttributes = make(map[string]types.MessageAttributeValue, len(attributes))
	}
	size := len(body)
	for _, a := range attributes {
		v := types.MessageAttributeValue{DataType: new(cmp.Or(a.Type, defaultType(a.Value))), BinaryValue: a.Value}
		if !isBinary(a) {
			v.StringValue, v.BinaryValue = new(string(a.Value)), nil
		}
		e.MessageAttributes[a.Name], size = v, size+len(a.Name)+len(*v.DataType)+len(a.Value)
	}
	return size
}

// seconds rounds up.
func seconds(d time.Duration) int32 { return int32((d + time.Second - 1) / time.Second) }

func decode(r types.Message, queue string) *Message {
	var attributes []Attribute
	for name, v := range r.MessageAttributes {
		a := Attribute{Name: name, Value: v.BinaryValue}
		if v.StringValue != nil {
			a.Value = []byte(*v.StringValue)
		}
		if kind := aws.ToString(v.DataType); kind != defaultType(a.Value) {
			a.Type = kind
		}
		attributes = append(attributes, a)
	}
	c, group := unseal([]byte(aws.ToString(r.Body)), attributes), r.Attributes["MessageGroupId"]
	if c.Key == nil {
		c.Key = keyOfGroup(group)
	}
	return &Message{Queue: queue, Body: c.Body, Attributes: c.Attributes, Key: c.Key, GroupID: group, ID: aws.ToString(r.MessageId), System: r.Attributes}
}
