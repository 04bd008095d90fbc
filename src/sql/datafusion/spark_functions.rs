//! Offers Spark's functions in DataFusion's dialect, under the names that are free there.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, internal_err, plan_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::schema::storable_as_declared;
use crate::sql::spark::{self, Node, Rows};

/// Gives the functions whose names the session does not have yet.
pub fn spark_functions(session: &SessionState) -> Vec<ScalarUDF> {
    let is_free = |name: &&str| {
        !session.scalar_functions().contains_key(*name) && !session.aggregate_functions().contains_key(*name)
    };
    let function = |name| SparkFunction { name, signature: Signature::user_defined(Volatility::Immutable) }.into();
    spark::supported_names().filter(is_free).map(function).collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SparkFunction {
    name: &'static str,
    signature: Signature,
}

impl SparkFunction {
    /// Each argument is either a constant, or the column at its own position.
    fn plan<'a>(&self, fields: &[FieldRef], constants: impl Iterator<Item = Option<&'a ScalarValue>>) -> Result<Node> {
        let argument = |(at, (field, constant)): (usize, (&FieldRef, Option<&ScalarValue>))| {
            let data_type = as_in_spark(field.data_type())?;
            Ok(match constant {
                Some(value) => Node::of_constant(value.cast_to(&data_type)?.to_array()?),
                None => Node::column(at, data_type),
            })
        };
        let arguments = fields.iter().zip(constants).enumerate().map(argument).collect::<Result<_>>()?;
        spark::apply(self.name, arguments).map_err(|error| DataFusionError::Execution(error.message))
    }
}

fn as_in_spark(data_type: &DataType) -> Result<DataType> {
    let converted = if data_type.is_null() { Some(DataType::Null) } else { storable_as_declared(data_type) };
    converted.ok_or_else(|| plan_datafusion_err!("Spark's functions cannot take {data_type}"))
}

impl ScalarUDFImpl for SparkFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        given.iter().map(as_in_spark).collect()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of `{}` may depend on its constants", self.name)
    }

    fn return_field_from_args(&self, given: ReturnFieldArgs) -> Result<FieldRef> {
        let node = self.plan(given.arg_fields, given.scalar_arguments.iter().copied())?;
        Ok(Arc::new(Field::new(self.name, node.data_type, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let constants = call
            .args
            .iter()
            .map(|argument| if let ColumnarValue::Scalar(value) = argument { Some(value) } else { None });
        let node = self.plan(&call.arg_fields, constants)?;
        let column = |argument: &ColumnarValue| match argument {
            ColumnarValue::Array(values) => Ok(Arc::clone(values)),
            ColumnarValue::Scalar(value) => value.to_array(),
        };
        let columns = call.args.iter().map(column).collect::<Result<Vec<_>>>()?;
        let values = node.evaluate(&Rows::All { columns: &columns, count: call.number_rows });
        values.map(ColumnarValue::Array).map_err(|error| DataFusionError::Execution(error.message))
    }
}
