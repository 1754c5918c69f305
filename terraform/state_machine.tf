resource "aws_iam_role" "list" {
  name = "${local.name}-list"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "states.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "list" {
  name = "work"
  role = aws_iam_role.list.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect   = "Allow"
        Action   = ["lambda:InvokeFunction"]
        Resource = [for handler in ["plan", "shard", "reduce"] : aws_lambda_function.handler[handler].arn]
      },
      # A Distributed Map runs its items as executions of its own state machine.
      {
        Effect   = "Allow"
        Action   = ["states:StartExecution"]
        Resource = [aws_sfn_state_machine.list.arn]
      },
      {
        Effect   = "Allow"
        Action   = ["states:DescribeExecution", "states:StopExecution"]
        Resource = [for suffix in [":*", "/*"] : "${replace(aws_sfn_state_machine.list.arn, ":stateMachine:", ":execution:")}${suffix}"]
      },
      # It reads the manifest, and writes the Map's own report there to keep it out of the state.
      {
        Effect   = "Allow"
        Action   = concat(local.read_write, ["s3:ListMultipartUploadParts"])
        Resource = [local.jobs]
      },
    ]
  })
}

resource "aws_sfn_state_machine" "list" {
  name     = "${local.name}-list"
  role_arn = aws_iam_role.list.arn
  definition = templatefile("${path.module}/../statemachine/list.asl.json", {
    partition       = local.partition
    bucket          = aws_s3_bucket.results.bucket
    plan            = aws_lambda_function.handler["plan"].arn
    shard           = aws_lambda_function.handler["shard"].arn
    reduce          = aws_lambda_function.handler["reduce"].arn
    max_concurrency = var.max_concurrency
    retry           = file("${path.module}/../statemachine/retry.json")
  })
}
