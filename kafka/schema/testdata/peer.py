"""Encodes and decodes payloads with confluent-kafka, for interop_test.go.

Standard input has one job, as JSON. For each of its cases, this program decodes what Aloe has
encoded, and encodes that value again. It prints the values and the payloads.
"""

import base64
import datetime
import decimal
import json
import sys
import uuid

from confluent_kafka import schema_registry as sr
from confluent_kafka.schema_registry import avro, json_schema, protobuf
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, json_format, message_factory, timestamp_pb2  # noqa: F401

STRATEGIES = {
    "topic": sr.topic_subject_name_strategy,
    "record": sr.record_subject_name_strategy,
    "topic-record": sr.topic_record_subject_name_strategy,
}


def raw(text):
    return base64.b64decode(text or "")


def text(data):
    return base64.b64encode(data).decode()


def plain(value):
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (decimal.Decimal, uuid.UUID)):
        return str(value)
    return value.hex()


def codecs(url, case):
    # Each has its own client, since a schema that a deserializer has cached may lack its ID.
    reading, client = sr.SchemaRegistryClient({"url": url}), sr.SchemaRegistryClient({"url": url})
    naming = {"subject.name.strategy": STRATEGIES[case["Strategy"]]}
    writing = naming | {"auto.register.schemas": case["Register"]}
    if case["Header"]:
        writing["schema.id.serializer"] = sr.header_schema_id_serializer
    if case["Format"] == "PROTOBUF":
        message = message_factory.GetMessageClass(descriptor_pool.Default().FindMessageTypeByName(case["Schema"]))
        return protobuf.ProtobufDeserializer(message, naming, reading), protobuf.ProtobufSerializer(message, client, writing)
    references = [sr.SchemaReference(r["name"], r["subject"], r["version"]) for r in case["References"] or []]
    schema = sr.Schema(case["Schema"], case["Format"], references)
    if case["Format"] == "AVRO":
        return avro.AvroDeserializer(reading, conf=naming), avro.AvroSerializer(client, schema, conf=writing)
    return (
        json_schema.JSONDeserializer(None, schema_registry_client=reading, conf=naming),
        json_schema.JSONSerializer(schema, client, conf=writing),
    )


def run(url, case):
    decode, encode = codecs(url, case)
    field = MessageField.KEY if case["Key"] else MessageField.VALUE
    headers = [(h["Key"], raw(h["Value"])) for h in case["Headers"] or []]
    value = decode(raw(case["Payload"]), SerializationContext(case["Topic"], field, headers))
    headers = []
    payload = encode(value, SerializationContext(case["PeerTopic"], field, headers))
    if case["Format"] == "PROTOBUF":
        value = json_format.MessageToDict(value)
    return {"Value": value, "Payload": text(payload), "Headers": [{"Key": k, "Value": text(v)} for k, v in headers]}


job = json.load(sys.stdin)
for descriptor in job["Descriptors"]:
    descriptor_pool.Default().AddSerializedFile(raw(descriptor))
json.dump([run(job["URL"], case) for case in job["Cases"]], sys.stdout, default=plain)
