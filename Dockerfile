# The model server, with the ports and variables of TensorFlow Serving's image. Run `make dist` first.
FROM python:3.11-slim
COPY dist/*.whl /wheels/
RUN pip install --no-cache-dir "$(ls /wheels/*.whl)[tensorflow,serve]" && useradd --create-home octet
USER octet
ENV MODEL_NAME=model MODEL_BASE_PATH=/models
EXPOSE 8500 8501
ENTRYPOINT ["sh", "-c", "exec tf-octet serve --host=0.0.0.0 --port=8500 --rest_api_port=8501 --model_name=\"$MODEL_NAME\" --model_base_path=\"$MODEL_BASE_PATH/$MODEL_NAME\" \"$@\"", "tf-octet"]
