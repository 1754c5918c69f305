locals {
  results = aws_s3_bucket.results.arn
  inputs  = concat(var.input_prefixes, ["s3://${aws_s3_bucket.results.bucket}/analysis/inputs/"])

  # Each S3 prefix as "bucket/folder/". Other prefixes need no rights.
  source_paths = [for prefix in var.source_prefixes : trimprefix(prefix, "s3://") if startswith(prefix, "s3://")]
  input_paths  = [for prefix in local.inputs : trimprefix(prefix, "s3://") if startswith(prefix, "s3://")]

  # Without ListBucket, S3 answers 403 for a missing tile, which is then an error.
  read_sources = [
    { Action = ["s3:GetObject"], Resource = [for path in local.source_paths : "arn:${local.partition}:s3:::${path}*"] },
    { Action = ["s3:ListBucket"], Resource = distinct([for path in local.source_paths : "arn:${local.partition}:s3:::${split("/", path)[0]}"]) },
  ]
  read_write   = ["s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload"]
  list_results = { Action = ["s3:ListBucket"], Resource = [local.results] }
  jobs         = "${local.results}/analysis/jobs/*"
  answers      = "${local.results}/analysis/answers/*"

  # The geometry function ends before its caller's 55 seconds do.
  timeouts = { geometry = 54, plan = 900, shard = 900, reduce = 900 }
  rights = {
    geometry = concat(local.read_sources, [
      { Action = local.read_write, Resource = [local.answers] },
      { Action = ["lambda:InvokeFunction"], Resource = [aws_lambda_function.handler["shard"].arn] },
      local.list_results,
    ])
    plan = concat(local.read_sources, [
      { Action = ["s3:GetObject"], Resource = [for path in local.input_paths : "arn:${local.partition}:s3:::${path}*"] },
      { Action = ["s3:PutObject"], Resource = [local.jobs] },
      { Action = ["secretsmanager:GetSecretValue"], Resource = data.aws_secretsmanager_secret.geostore[*].arn },
    ])
    shard = concat(local.read_sources, [
      { Action = local.read_write, Resource = [local.jobs, local.answers] },
    ])
    reduce = [
      { Action = concat(local.read_write, ["s3:DeleteObject"]), Resource = [local.jobs] },
      local.list_results,
    ]
  }
}

data "aws_secretsmanager_secret" "geostore" {
  count = var.geostore_url == "" ? 0 : 1
  name  = var.geostore_secret
}

resource "aws_cloudwatch_log_group" "handler" {
  for_each          = local.timeouts
  name              = "/aws/lambda/${local.name}-${each.key}"
  retention_in_days = var.retention_days
}

resource "aws_iam_role" "handler" {
  for_each = local.timeouts
  name     = "${local.name}-${each.key}"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "handler" {
  for_each = local.timeouts
  name     = "work"
  role     = aws_iam_role.handler[each.key].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for right in concat(local.rights[each.key], [
        { Action = ["logs:CreateLogStream", "logs:PutLogEvents"], Resource = ["${aws_cloudwatch_log_group.handler[each.key].arn}:*"] },
      ]) : merge(right, { Effect = "Allow" }) if length(right.Resource) > 0
    ]
  })
}

resource "aws_lambda_function" "handler" {
  for_each      = local.timeouts
  function_name = "${local.name}-${each.key}"
  role          = aws_iam_role.handler[each.key].arn
  runtime       = "provided.al2023"
  handler       = "bootstrap"
  architectures = [var.architecture]
  s3_bucket     = aws_s3_object.package.bucket
  s3_key        = aws_s3_object.package.key
  memory_size   = var.memory_mb
  timeout       = each.value

  # Parts, large answers and the reduce's spills pass through this disk.
  ephemeral_storage {
    size = 10240
  }

  environment {
    variables = {
      QUADRAT_HANDLER         = each.key
      QUADRAT_BUCKET          = aws_s3_bucket.results.bucket
      QUADRAT_SOURCE_PREFIXES = join(",", var.source_prefixes)
      QUADRAT_INPUT_PREFIXES  = join(",", local.inputs)
      QUADRAT_SHARD_BLOCKS    = var.shard_blocks
      QUADRAT_SHARD_FUNCTION  = "${local.name}-shard"
      QUADRAT_GEOSTORE_URL    = var.geostore_url
      QUADRAT_GEOSTORE_SECRET = var.geostore_secret
    }
  }

  depends_on = [aws_cloudwatch_log_group.handler]
}
