package sqs

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/observe"
)

// These say what happened to a send, and are the same values in every adapter. An error says whose fault
// it was by also matching delegate.ErrBadData, delegate.ErrUnavailable or stream.ErrConfig.
var (
	// ErrTooLarge marks a message over the size limit of its queue.
	ErrTooLarge = broker.ErrTooLarge
	// ErrRefused marks a message that SQS would not take.
	ErrRefused = broker.ErrRefused
	// ErrUnconfirmed marks a message that SQS did not confirm within [Config.SendTimeout]. It may have arrived nonetheless.
	ErrUnconfirmed = broker.ErrUnconfirmed
)

// The codes of SQS's errors. Many have two spellings, one from each version of its protocol.
var (
	codePrefix   = regexp.MustCompile(`^(.*#|AWS\.SimpleQueueService\.)`)
	busyCodes    = regexp.MustCompile(`Throttl|^OverLimit$|^Internal|^ServiceUnavailable$|^RequestExpired$|^RequestTimeout`)
	loginCodes   = regexp.MustCompile(`^(InvalidClientTokenId|UnrecognizedClient|SignatureDoesNotMatch|InvalidSignature|ExpiredToken)`)
	deniedCodes  = regexp.MustCompile(`^(NonExistentQueue|QueueDoesNotExist|AccessDenied|InvalidSecurity|InvalidAddress|UnsupportedOperation|KMS\.|Kms)`)
	invalidCodes = regexp.MustCompile(`^(InvalidMessageContents|InvalidParameterValue|InvalidAttribute(Name|Value)|MissingParameter|` +
		`ReceiptHandleIsInvalid|MessageNotInflight)`)
	// tooLong is for the code and the text, since the code of one long message is InvalidParameterValue.
	tooLong = regexp.MustCompile(`BatchRequestTooLong|MessageTooLong|Message must be shorter`)
)

func configError(format string, args ...any) error {
	return broker.ConfigError(system, format, args...)
}

// refusal returns the error for a message that was not sent, for a reason of its own.
func refusal(kind error, format string, args ...any) error {
	return delegate.BadData(fmt.Errorf("sqs: %w: %s", kind, fmt.Sprintf(format, args...)))
}

// judge returns the outcome of a request with a mark that says whose fault it is.
func (c *client) judge(action, queue string, err error) error {
	if err == nil {
		c.history.Worked(action + " " + queue)
		c.refused.Store(nil)
		return nil
	}
	code, status, worked := "", 0, c.history.Last(action+" "+queue)
	api, answered := errors.AsType[smithy.APIError](err)
	if answered {
		code = codePrefix.ReplaceAllString(api.ErrorCode(), "")
	}
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		status = response.HTTPStatusCode()
	}
	entry, _ := errors.AsType[entryError](err)
	invalid, carriesMessages := invalidCodes.MatchString(code), strings.HasSuffix(action, "Batch")
	err = broker.WithCode(fmt.Errorf("sqs: queue %q in %s: %w", queue, c.Region, err), code)
	switch {
	case busyCodes.MatchString(code) || status >= http.StatusInternalServerError:
	case loginCodes.MatchString(code):
		now := time.Now()
		c.refused.CompareAndSwap(nil, &now)
		return broker.Denied(&observe.LoginError{Since: *cmp.Or(c.refused.Load(), &now), Err: err}, worked)
	case deniedCodes.MatchString(code), invalid && !carriesMessages,
		status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusNotFound && !invalid:
		return broker.Denied(err, worked)
	case carriesMessages && (status == http.StatusRequestEntityTooLarge || answered && tooLong.MatchString(api.Error())):
		return delegate.BadData(fmt.Errorf("%w: %w", ErrTooLarge, err))
	case invalid || entry.senderFault:
		return delegate.BadData(fmt.Errorf("%w: %w", ErrRefused, err))
	}
	return delegate.Unavailable(err)
}

// entryError is the failure of one entry of a request.
type entryError struct {
	*smithy.GenericAPIError
	senderFault bool
}

// entryIDs name the entries of a request by their indexes.
var entryIDs = [maxEntries]string{"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"}

func indexOf(id *string) int { return slices.Index(entryIDs[:], aws.ToString(id)) }

// judgeEntries answers the entries that have failed, of a request that has not failed as a whole.
func judgeEntries[R any](c *client, action, queue string, total int, failed []types.BatchResultErrorEntry, answer func(int, R, error)) {
	if len(failed) < total {
		_ = c.judge(action, queue, nil)
	}
	for _, f := range failed {
		err := entryError{&smithy.GenericAPIError{Code: aws.ToString(f.Code), Message: aws.ToString(f.Message)}, f.SenderFault}
		answer(indexOf(f.Id), *new(R), c.judge(action, queue, err))
	}
}
