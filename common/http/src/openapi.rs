//! An OpenAPI 3.1 document, whose schemas are derived from the types that the handlers use.
//!
//! A type's doc comments become its descriptions. Every operation may fail with an [`ErrorBody`].

use axum::http::{Method, StatusCode};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::refusal::ErrorBody;

const ERROR: &str = "#/components/responses/Error";

/// The description of an API, as it is being written.
pub struct Document {
    info: Value,
    paths: Map<String, Value>,
    /// Describes types as they are read, where a field with a default may be left out.
    requests: SchemaGenerator,
    /// Describes types as they are written, where a field that is `None` is still there.
    answers: SchemaGenerator,
}

/// One operation of a [`Document`].
pub struct Operation<'a> {
    path_item: &'a mut Value,
    method: String,
    requests: &'a mut SchemaGenerator,
    answers: &'a mut SchemaGenerator,
}

impl Document {
    /// A document with no operations.
    pub fn new(title: &str, version: &str, description: &str) -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self {
            info: json!({ "title": title, "version": version, "description": description }),
            paths: Map::new(),
            requests: settings.clone().for_deserialize().into_generator(),
            answers: settings.for_serialize().into_generator(),
        }
    }

    /// Adds the operation on `route`, spelled as for axum, which needs `grant`. The parameters of
    /// its path are strings unless it says otherwise.
    pub fn operation(
        &mut self,
        method: &Method,
        route: &str,
        id: &str,
        grant: &str,
        summary: &str,
    ) -> Operation<'_> {
        let path = route.replace("{*", "{");
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let string = |name| parameter(name, "path", true, json!({ "type": "string" }));
        let parameters: Vec<_> = names.map(string).collect();
        let path_item = self.paths.entry(path).or_insert(json!({ "parameters": parameters }));
        let method = method.as_str().to_lowercase();
        path_item[&method] = json!({
            "operationId": id,
            "summary": summary,
            "description": format!("Needs `{grant}`."),
            "responses": { "default": { "$ref": ERROR } },
        });
        Operation { path_item, method, requests: &mut self.requests, answers: &mut self.answers }
    }

    /// Adds the schema of `T`, which is sent by a means that OpenAPI cannot describe.
    pub fn component<T: JsonSchema>(&mut self) {
        self.answers.subschema_for::<T>();
    }

    /// The document as JSON.
    pub fn finish(mut self) -> Value {
        let content = json_content(self.answers.subschema_for::<ErrorBody>().into());
        let error = json!({ "description": "The request failed.", "content": content });
        // Of a type that goes both ways, the request's schema is the looser, and fits both.
        let mut schemas = self.answers.take_definitions(true);
        schemas.extend(self.requests.take_definitions(true));
        let mut document = json!({
            "openapi": "3.1.0",
            "info": self.info,
            "security": [{ "apiKey": [] }, { "clientCertificate": [] }, {}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {
                    "apiKey": { "type": "http", "scheme": "bearer" },
                    "clientCertificate": { "type": "mutualTLS" },
                },
                "responses": { "Error": error },
                "schemas": schemas,
            },
        });
        drop_rust_spellings(&mut document);
        document
    }
}

impl Operation<'_> {
    /// Takes the fields of `T`. See [`fields_of`](Self::fields_of).
    pub fn fields<T: JsonSchema>(self) -> Self {
        self.fields_of(T::json_schema)
    }

    /// Takes the fields of the object that `schema` gives. Those that the path names come from
    /// there, and the rest from a `GET`'s query or another method's JSON body.
    pub fn fields_of(mut self, schema: impl FnOnce(&mut SchemaGenerator) -> Schema) -> Self {
        let mut object = Value::from(schema(self.requests));
        for slot in self.path_item["parameters"].as_array_mut().into_iter().flatten() {
            let name = slot["name"].as_str().unwrap_or_default().to_owned();
            if let Some(field) = take_field(&mut object, &name) {
                *slot = parameter(&name, "path", true, field);
            }
        }
        if self.method == "get" {
            return self.parameters("query", &object);
        }
        if object["properties"].as_object().is_some_and(|fields| !fields.is_empty()) {
            let required = object["required"].as_array().is_some_and(|names| !names.is_empty());
            self.json()["requestBody"] =
                json!({ "required": required, "content": json_content(object) });
        }
        self
    }

    /// Takes the fields of `T` from the query, whatever the method.
    pub fn query<T: JsonSchema>(self) -> Self {
        let object = T::json_schema(self.requests).into();
        self.parameters("query", &object)
    }

    /// Takes an optional header.
    pub fn header(mut self, name: &str, description: &str) -> Self {
        let schema = json!({ "type": "string", "description": description });
        self.push_parameter(parameter(name, "header", false, schema));
        self
    }

    /// Says what the one parameter of its path is.
    pub fn path(self, description: &str) -> Self {
        self.path_item["parameters"][0]["description"] = description.into();
        self
    }

    /// Takes a `T` as its JSON body.
    pub fn body<T: JsonSchema>(mut self) -> Self {
        let content = json_content(self.requests.subschema_for::<T>().into());
        self.json()["requestBody"] = json!({ "required": true, "content": content });
        self
    }

    /// Takes any bytes as its body.
    pub fn bytes_body(mut self) -> Self {
        self.json()["requestBody"] = json!({ "content": { "application/octet-stream": {} } });
        self
    }

    /// Answers with a `T`.
    pub fn answers<T: JsonSchema>(self) -> Self {
        self.answers_with(SchemaGenerator::subschema_for::<T>)
    }

    /// Answers with JSON of the schema that `schema` gives.
    pub fn answers_with(self, schema: impl FnOnce(&mut SchemaGenerator) -> Schema) -> Self {
        let content = json_content(schema(self.answers).into());
        self.response(StatusCode::OK, json!({ "description": "The result.", "content": content }))
    }

    /// Answers with a body of `media_type`, which is not JSON.
    pub fn answers_raw(self, media_type: &str, description: &str) -> Self {
        let response = json!({ "description": description, "content": { media_type: {} } });
        self.response(StatusCode::OK, response)
    }

    /// Answers with no body.
    pub fn answers_nothing(self) -> Self {
        self.response(StatusCode::NO_CONTENT, json!({ "description": "Done." }))
    }

    /// Says what an error with `status` means here.
    pub fn fails(self, status: StatusCode, description: &str) -> Self {
        let content = json_content(self.answers.subschema_for::<ErrorBody>().into());
        self.response(status, json!({ "description": description, "content": content }))
    }

    fn response(mut self, status: StatusCode, response: Value) -> Self {
        self.json()["responses"][status.as_str()] = response;
        self
    }

    fn parameters(mut self, place: &str, object: &Value) -> Self {
        for (name, field) in object["properties"].as_object().into_iter().flatten() {
            let required =
                object["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            self.push_parameter(parameter(name, place, required, field.clone()));
        }
        self
    }

    fn push_parameter(&mut self, parameter: Value) {
        match &mut self.json()["parameters"] {
            Value::Array(parameters) => parameters.push(parameter),
            none => *none = json!([parameter]),
        }
    }

    fn json(&mut self) -> &mut Value {
        &mut self.path_item[&self.method]
    }
}

/// Removes the field `name` from the schema of an `object`, and gives that field's schema.
pub fn take_field(object: &mut Value, name: &str) -> Option<Value> {
    if let Some(Value::Array(required)) = object.get_mut("required") {
        required.retain(|field| field != name);
    }
    object.get_mut("properties")?.as_object_mut()?.remove(name)
}

fn parameter(name: &str, place: &str, required: bool, mut schema: Value) -> Value {
    // A parameter is left out, never null.
    if schema["type"][1] == "null" {
        schema["type"] = schema["type"][0].take();
    }
    let mut parameter = json!({ "name": name, "in": place, "required": required });
    if let Some(description) = schema.as_object_mut().and_then(|it| it.remove("description")) {
        parameter["description"] = description;
    }
    parameter["schema"] = schema;
    parameter
}

fn json_content(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}

/// Joins the lines of doc comments, and gives Rust's unsigned integers a format that client
/// generators know.
fn drop_rust_spellings(part: &mut Value) {
    match part {
        Value::Array(items) => items.iter_mut().for_each(drop_rust_spellings),
        Value::Object(fields) => {
            for (name, value) in fields {
                match (name.as_str(), value) {
                    ("description", Value::String(text)) => *text = text.replace('\n', " "),
                    ("format", Value::String(text)) if text.starts_with("uint") => {
                        *text = "int64".into()
                    }
                    (_, value) => drop_rust_spellings(value),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Find {
        /// Which list.
        id: u64,
        /// Where the last page
        /// ended.
        after: Option<String>,
    }

    #[test]
    fn fields_are_divided_among_the_path_the_query_and_the_body() {
        let mut document = Document::new("Test", "1", "");
        for (method, id) in [(Method::GET, "get"), (Method::POST, "post")] {
            document
                .operation(&method, "/a/{*id}", id, "admin:*", "")
                .fields::<Find>()
                .answers::<Find>();
        }
        let document = document.finish();
        let item = &document["paths"]["/a/{id}"];
        assert_eq!(item["parameters"][0]["schema"]["format"], "int64");
        assert_eq!(
            item["get"]["parameters"],
            json!([{
                "name": "after", "in": "query", "required": false,
                "description": "Where the last page ended.", "schema": { "type": "string" },
            }])
        );
        let body = &item["post"]["requestBody"];
        let fields =
            body["content"]["application/json"]["schema"]["properties"].as_object().unwrap();
        assert_eq!(
            (Vec::from_iter(fields.keys()), &body["required"]),
            (vec![&"after".to_owned()], &json!(false))
        );
        assert_eq!(document["components"]["schemas"]["Find"]["required"], json!(["id", "after"]));
    }
}
