// The native half of Jni.java.
#include <jni.h>

__attribute__((noipa)) static void burn_in_c(int spins) {
    for (volatile int index = 0; index < spins; index++) {}
}

__attribute__((noipa)) static void call_back(JNIEnv *env, jclass class) {
    (*env)->CallStaticVoidMethod(env, class, (*env)->GetStaticMethodID(env, class, "up", "()V"));
    (*env)->ExceptionCheck(env);
}

JNIEXPORT void JNICALL Java_com_shop_Jni_down(JNIEnv *env, jclass class, jint spins) {
    call_back(env, class);
    burn_in_c(spins);
    (*env)->ExceptionCheck(env);
}
