package kafkaprops

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	jaasSpace = `(?:\s|/\*.*?\*/)*`
	jaasValue = `"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"';=]+`
)

// A JAAS entry is a login module's class, a control flag, options as name=value, and a semicolon.
var (
	jaasModule = regexp.MustCompile(`(?s)^` + jaasSpace + `(?:[\w$]+\.)*([\w$]+)\s+(?i:required|requisite|sufficient|optional)\b`)
	jaasOption = regexp.MustCompile(`(?s)^` + jaasSpace + `([\w.$-]+)\s*=\s*(` + jaasValue + `)`)
	jaasEnd    = regexp.MustCompile(`(?s)^` + jaasSpace + `;?\s*(?://[^\n]*|/\*.*\*/)?$`)
	jaasEscape = regexp.MustCompile(`(?s)\\(?:[0-3][0-7]{2}|[0-7]{1,2}|.)`)

	errMalformedJAAS = errors.New(`is not one entry of the form: LoginModule required username="..." password="...";`) //nolint:staticcheck // The semicolon is part of the form.
)

// readLogin returns the credentials in a JAAS entry. Its errors quote none of the entry but a
// module's name, since a misplaced quote can make a password look like anything else.
func readLogin(entry string) (username, password string, err error) {
	head := jaasModule.FindStringSubmatch(entry)
	if head == nil || !strings.HasSuffix(head[1], "LoginModule") {
		return "", "", errMalformedJAAS
	}
	if !slices.Contains([]string{"PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule"}, head[1]) {
		return "", "", fmt.Errorf("%s cannot be honoured; put that mechanism's kgo.SASL in Config.Options", head[1])
	}
	for rest := entry[len(head[0]):]; !jaasEnd.MatchString(rest); {
		option := jaasOption.FindStringSubmatch(rest)
		if option == nil {
			return "", "", errMalformedJAAS
		}
		rest = rest[len(option[0]):]
		switch name, value := option[1], unquote(option[2]); {
		case head[1] == "OAuthBearerLoginModule":
			return "", "", errors.New("the options of OAuthBearerLoginModule cannot be honoured; set SASL.TokenSource")
		case name == "username":
			username = value
		case name == "password":
			password = value
		case name == "tokenauth" && !strings.EqualFold(value, "false"):
			return "", "", errors.New("tokenauth cannot be honoured; put kgo.SASL with scram.Auth.IsToken in Config.Options")
		case !hasPrefix(name, "tokenauth", "serviceName", "user_"): // These mean nothing to a client of PLAIN or SCRAM.
			return "", "", errors.New("has an option other than username and password")
		}
	}
	return username, password, nil
}

// unquote reads a value as Java's StreamTokenizer does.
func unquote(value string) string {
	if value[0] != '"' && value[0] != '\'' {
		return value
	}
	return jaasEscape.ReplaceAllStringFunc(value[1:len(value)-1], func(escape string) string {
		if code, err := strconv.ParseUint(escape[1:], 8, 8); err == nil {
			return string(rune(code))
		}
		if i := strings.Index("abfnrtv", escape[1:]); i >= 0 {
			return "\a\b\f\n\r\t\v"[i : i+1]
		}
		return escape[1:]
	})
}
